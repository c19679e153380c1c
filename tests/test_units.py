"""--predicted-units applies unambiguous conversions and rejects the others."""

import pytest
from conftest import analyze, get_error_message, get_overall_row
from pytest import approx


@pytest.mark.parametrize(
    ("source", "target", "value", "expected"),
    [
        ("ng/mL", "mg/L", 700, 0.7),
        ("ng/ml", "µg/l", 7, 7),
        ("μmol/L", "mM", 250, 0.25),
        ("nM", "nmol/L", 3, 3),
        ("mcg/dL", "ug/L", 2, 20),
        ("milligrams per liter", "g/L", 500, 0.5),
        ("L/s", "m3/s", 2000, 2),
        ("ft3/s", "m³/s", 1000, 28.316846592),
        ("mg/m^3", "ug/m3", 2, 2000),
        ("mg m-3", "µg·m⁻³", 2, 2000),
        ("mg/100mL", "g/L", 80, 0.8),
        ("mg/100 mL", "mg/dL", 80, 80),
        ("10^9/L", "/uL", 5, 5000),
        ("x10⁹/L", "10*3/uL", 5, 5),
        ("× 10^12/L", "1e6/mm3", 5, 5),
        ("cells/µL", "10^9 cells/L", 5000, 5),
        ("mg/24h", "g/day", 500, 0.5),
        ("mL/min/1.73m2", "mL/s/1.73 m²", 90, 1.5),
        ("ng*h/mL", "mg.h/L", 3000, 3),
        ("ng/mL*h", "mg/L*h", 3000, 3),
        ("mg/(kg*day)", "ug/kg/day", 2, 2000),
        ("ug/g", "mg/kg", 4, 4),
        ("mmol/mol", "mol/mol", 50, 0.05),
        ("fraction", "%", 0.5, 50),
        ("ppb", "ppm", 1500, 1.5),
        ("copies/mL", "copies/L", 2, 2000),
        ("EUR/MWh", "EUR/kWh", 80, 0.08),
        ("MG/DL", "1000 MG/DL", 2000, 2),
        ("MW", "kW", 2, 2000),
        ("kWh", "MJ", 10, 36),
        ("Mt", "t", 2, 2e6),
        ("megaliter/d", "m3/d", 2, 2000),
        ("mm Hg", "kPa", 1, 0.133322387415),
        ("hPa", "mbar", 1013, 1013),
        ("lb", "kg", 100, 45.359237),
        ("in", "cm", 10, 25.4),
        ("mph", "km/h", 10, 16.09344),
        ("knots", "km/h", 10, 18.52),
        ("min", "h", 90, 1.5),
        ("months", "years", 18, 1.5),
        ("kcal", "kJ", 1, 4.184),
        ("U/L", "ukat/L", 60, 1),
        ("mEq/L", "Eq/L", 5, 0.005),
        ("mSv", "uSv", 2, 2000),
        ("K", "°C", 300, 26.85),
        ("degF/h", "degC/h", 9, 5),
    ],
)
def test_unambiguous_units_are_converted(source, target, value, expected):
    result = analyze(f"observed,predicted\n0,{value}\n", units=target, predicted_units=source)
    assert -get_overall_row(result)["bias"] == approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    ("source", "target", "expected_message"),
    [
        ("MG/L", "G/L", "several meanings"),
        ("Mg/L", "g/L", "'Mg'"),
        ("ML", "L", "'ML'"),
        ("ng/ML", "ng/L", "'ML'"),
        ("Mmol/L", "mol/L", "'Mmol'"),
        ("MIU/L", "IU/L", "'MIU'"),
        ("MM", "M", "'MM'"),
        ("Pg/mL", "ng/mL", "'Pg'"),
        ("T/L", "G/L", "'G'"),
        ("mt", "kg", "'mt'"),
        ("kt", "t", "'kt'"),
        ("gal", "L", "'gal'"),
        ("ton", "kg", "'ton'"),
        ("Cal", "kJ", "'Cal'"),
        ("dB", "%", "dimensions differ"),
        ("mmol/mol", "%", "HbA1c"),
        ("%", "mmol/mol", "HbA1c"),
        ("mg/g", "mmol/mol", "ratios of different kinds"),
        ("g/g", "mol/mol", "ratios of different kinds"),
        ("mg/kg", "ppm", "ratios of different kinds"),
        ("mg/dL", "mmol/L", "molar mass"),
        ("mEq/L", "mmol/L", "dimensions differ"),
        ("F", "C", "degC"),
        ("degree", "%", "dimensions differ"),
        ("Bq", "Hz", "dimensions differ"),
        ("rpm", "Hz", "'rpm'"),
        ("mGy", "mSv", "no fixed conversion factor"),
        ("mm/month", "mm/day", "no fixed conversion factor"),
        ("mg/kg*day", "mg/kg*h", "parentheses"),
        ("109/L", "/uL", "not known"),
        ("10E9/L", "/uL", "not known"),
        ("mg/0L", "mg/L", "not known"),
        ("m^99^99^99", "m", "not known"),
        ("mg/(L", "g/L", "not known"),
        ("$", "EUR", "not known"),
    ],
)
def test_ambiguous_or_incompatible_units_are_rejected(source, target, expected_message):
    assert expected_message in get_error_message(
        "observed,predicted\n3,2\n", units=target, predicted_units=source
    )


@pytest.mark.parametrize(
    ("source", "target"),
    [("0.1degC", "K"), ("degC/10", "degF"), ("K", "0.1 degC"), ("%*degC", "K")],
)
def test_scaled_temperature_is_refused(source, target):
    data = "observed,predicted\n294.25,201\n"
    assert "scaled temperature" in get_error_message(data, units=target, predicted_units=source)
