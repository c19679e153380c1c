"""Run another tool's closest equivalent of the reference job, and print the pooled RMSE.

usage: python peers.py duckdb|pandas|utilsforecast FILE

This runs in the peers' own environment. Each function imports only the tool that it times.
"""

import sys


def read_complete_rows(path):
    import pandas as pd

    frame = pd.read_csv(path, engine="pyarrow") if path.endswith("csv") else pd.read_parquet(path)
    return frame.dropna()


def run_duckdb(path):
    import duckdb

    rows = duckdb.sql(f"""
        select subject, count(*), avg(e), avg(abs(e)), sqrt(avg(e * e))
        from (
            select subject, observed - predicted as e,
                   (observed >= 15)::int + (observed >= 25)::int as band
            from '{path}' where observed is not null
        )
        group by grouping sets ((subject), (band))
    """).fetchall()
    bands = [row for row in rows if row[0] is None]
    return (sum(row[1] * row[4] ** 2 for row in bands) / sum(row[1] for row in bands)) ** 0.5


def run_pandas(path):
    frame = read_complete_rows(path)
    error = frame.observed - frame.predicted
    band = (frame.observed >= 15).astype(int) + (frame.observed >= 25)
    frame = frame.assign(bias=error, mae=error.abs(), mse=error**2, band=band)
    for key in ("band", "subject"):
        frame.groupby(key)[["bias", "mae", "mse"]].mean().to_csv(f"peer-{key}.csv")
    return frame.mse.mean() ** 0.5


def run_utilsforecast(path):
    from utilsforecast.evaluation import evaluate
    from utilsforecast.losses import bias, mae, rmse

    frame = read_complete_rows(path)
    table = evaluate(
        frame, [bias, mae, rmse], id_col="subject", time_col="time", target_col="observed"
    )
    table.to_csv("peer-subject.csv")
    subject_rmse = table[table.metric == "rmse"].set_index("subject").predicted
    record_counts = frame.subject.value_counts()
    return ((subject_rmse**2 * record_counts).sum() / record_counts.sum()) ** 0.5


if __name__ == "__main__":
    print(globals()[f"run_{sys.argv[1]}"](sys.argv[2]))
