"""`where`, `subgroups` and `subgroup_columns` in site.yaml. Each name is a column of the table, or else a DICOM keyword."""

from collections import Counter
from collections.abc import Iterable, Mapping

from fedward.config.site_settings import SiteConfig
from fedward.errors import InputError
from fedward.intake.images.header import Header
from fedward.intake.labels.sheets import Row
from fedward.intake.labels.table import Table
from fedward.normalise import normalise_name, normalise_word, quote_some


def _names(config: SiteConfig) -> list[str]:
    return [*config.subgroups, *config.subgroup_columns.values(), *config.where]


def dicom_keywords(config: SiteConfig) -> dict[str, str]:
    """The names that could be DICOM fields, each with its keyword."""
    if not (names := _names(config)):
        return {}
    from pydicom.datadict import DicomDictionary

    binary = ("SQ", "OB", "OW", "OF", "OD", "OL", "OV", "UN")
    keywords = {it[4].lower(): it[4] for it in DicomDictionary.values() if not it[0].startswith(binary)}
    return {name: keywords[key] for name in names if (key := normalise_name(name)) and key in keywords}


def filters_by_modality(config: SiteConfig) -> bool:
    return "Modality" in map(dicom_keywords(config).get, config.where)


class FieldReader:
    def __init__(self, table: Table | None, headers: Mapping[str, Header], config: SiteConfig) -> None:
        self._config, self._headers = config, headers
        names = _names(config)
        self._groups = {
            normalise_word(name): {normalise_word(word): group for word, group in words.items()}
            for name, words in config.subgroup_map.items()
        }
        self._columns = {name: table.named(name) for name in names if table and table.has(name)}
        self._keywords = {
            name: it for name, it in dicom_keywords(config).items() if name not in self._columns
        }
        for name in names:
            if name not in self._columns and name not in self._keywords:
                columns = f" The columns of {table} are {quote_some(table.names, limit=40)}." if table else ""
                raise InputError(
                    f"{name!r} is no column of a label table, and no DICOM keyword such as "
                    f"ManufacturerModelName or PatientAge.{columns}"
                )
        self._wanted = {name: set(map(normalise_word, values)) for name, values in config.where.items()}
        for name in config.where:
            cells = table.cells(self._columns[name]) if table and name in self._columns else None
            self._require_some(name, cells or (self._field(name, path) for path in headers))

    def subgroups(self, path: str, rows: list[Row]) -> dict[str, str]:
        return {name: self._value(name, path, rows) for name in self._config.subgroups}

    def mapped_subgroups(self, path: str, rows: list[Row]) -> dict[str, str]:
        """By the folded names that a study may declare. A column under `subgroups` stands for its own name."""
        found = {}
        for name, column in [
            *zip(self._config.subgroups, self._config.subgroups, strict=True),
            *self._config.subgroup_columns.items(),
        ]:
            key, value = normalise_word(name), self._value(column, path, rows)
            found[key] = self._groups.get(key, {}).get(normalise_word(value), value)
        return found

    def _value(self, name: str, path: str, rows: list[Row]) -> str:
        if name in self._keywords:
            return self._field(name, path)
        return next(filter(None, (row.cell(self._columns[name]) for row in rows)), "")

    def against_image(self, path: str) -> str:
        """Why the filter leaves this image out, or ''."""
        return self._against(
            {name: self._field(name, path) for name in self._wanted if name in self._keywords}
        )

    def against_row(self, row: Row) -> str:
        return self._against(
            {name: row.cell(self._columns[name]) for name in self._wanted if name in self._columns}
        )

    def _against(self, values: dict[str, str]) -> str:
        failing = (name for name, value in values.items() if normalise_word(value) not in self._wanted[name])
        return next((f"its {name} is {values[name]!r}" for name in failing), "")

    def _field(self, name: str, path: str) -> str:
        return self._headers[path].fields.get(self._keywords[name], "")

    def _require_some(self, name: str, values: Iterable[str]) -> None:
        counts = Counter(values)
        if counts and not self._wanted[name] & set(map(normalise_word, counts)):
            raise InputError(
                f"The filter keeps nothing: {name!r} is never {quote_some(list(self._config.where[name]))}. "
                f"It has {quote_some([value for value, _ in counts.most_common()])}. Mend --where."
            )
