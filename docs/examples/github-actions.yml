# Keep a clone of prederr in tools/prederr, as a submodule for instance.
name: validate
on: [push, pull_request]
jobs:
  validate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
        with:
          submodules: true
      - uses: actions/setup-python@v7
        with:
          python-version: "3.15"
      - run: pip install ./tools/prederr
      - run: |
          prederr report sample_data/study.csv --units mg/L --predicted covariate --require 'record.rmse <= 3' --require 'counts.unscored <= 1%' -o report.html --junit gates.xml --format markdown >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: validation-report
          path: report.html
