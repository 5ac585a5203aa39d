"""The countries of the time zones, from the tables that come with tzdata."""

from importlib.resources import files


def _rows(table: str) -> list[list[str]]:
    lines = files("tzdata").joinpath("zoneinfo", table).read_text(encoding="utf-8").splitlines()
    return [line.split("\t") for line in lines if not line.startswith("#")]


def country_of(zone: str) -> str:
    """Its code, such as "gb", or "" for a zone that is no place."""
    return next((code.lower() for code, _, name, *_ in _rows("zone.tab") if name == zone), "")


def zones_by_country() -> dict[str, list[str]]:
    """By the country's English name."""
    zones = _rows("zone.tab")
    return {
        country: [row[2] for row in zones if row[0] == code]
        for code, country in _rows("iso3166.tab")
    }
