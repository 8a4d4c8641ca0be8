"""The checks that each of a source's layouts says where all of its columns are."""

from entrepot.project.columns import NUMBER_TYPES
from entrepot.project.layouts import CONTROL_SETTINGS, DELTA, FileLayout, list_control_columns
from entrepot.project.settings import SettingError, require_choice
from entrepot.project.sources import Source

_FILE_SETTINGS = ("layouts", "record_type", "lacks", "partial_updates", "is_fixed_width")


def check_layouts(source: Source) -> None:
    """Raise a `SettingError` for the first mistake in the source's own layout or a further one."""
    for setting in _FILE_SETTINGS:
        if getattr(source, setting) and (source.is_log or not source.files):
            place = "columns" if setting == "is_fixed_width" else setting
            raise SettingError(place, problem="This layout applies only to files of rows. Remove it.")
    for column in source.lacks:
        require_choice(column, source.value_columns, "a column outside the key", "lacks")
    if source.partial_updates and source.delivery != "changes" and not source.delta_files:
        raise SettingError("partial_updates", problem='It applies only with delivery = "changes". Remove it.')
    _check_places(source)
    for name, layout in source.layouts.items():
        try:
            _check_further_layout(source, name, layout)
            _check_places(source.in_layout(name))
        except SettingError as error:
            raise SettingError("layouts", name, *error.place, problem=str(error)) from None


def _check_further_layout(source: Source, name: str, layout: FileLayout) -> None:
    derived = source.in_layout(name)
    if name == DELTA and source.delta_files:
        raise SettingError(problem="That is what delta_files is called. Choose another name.")
    if [other.files for other in source.all_layouts.values()].count(layout.files) > 1:
        raise SettingError("files", problem="Another layout has this pattern. Give each its own.")
    if layout.has_parts != source.has_parts:
        raise SettingError("files", problem="Put {part} in all patterns of the source, or in none.")
    if source.has_parts and derived.delivery == "snapshot" != source.delivery:
        raise SettingError(
            "delivery", problem="With {part}, the snapshots must be the source's own files. Swap the two."
        )
    if layout.partial_updates and derived.delivery != "changes":
        raise SettingError("partial_updates", problem='It applies only with delivery = "changes". Remove it.')
    for setting in CONTROL_SETTINGS:
        if getattr(layout, setting) and derived.delivery == "snapshot":
            raise SettingError(
                setting,
                problem=f'A snapshot states every key. Remove {setting}, or set delivery = "changes".',
            )
    for column in list_control_columns(vars(layout)):
        is_flag = layout.deleted and layout.deleted.column == column
        if column in (source.stored_columns if is_flag else source.value_columns):
            raise SettingError(
                problem=f"{column} is stored as a value, so it cannot steer the load. Remove it from the "
                f'source\'s columns; or use another name here, and give that header = "{column}".'
            )
    for column in layout.lacks:
        known = [*source.value_columns, *source.control_columns]
        require_choice(column, known, "a column outside the key", "lacks")
    for column, given in layout.columns.items():
        require_choice(column, derived.columns, "a column of these files", "columns", column)
        if given.start and not given.width:
            raise SettingError("columns", column, problem="Add its width.")
        if given.optional and column in source.key_columns:
            raise SettingError("columns", column, problem="A key column cannot be optional.")
        if given.implied_decimals is not None and derived.columns[column].kind not in NUMBER_TYPES:
            raise SettingError("columns", column, problem="implied_decimals applies only to numbers.")


def _check_places(source: Source) -> None:
    """Check the settings of a fixed-width file, or that there are none."""
    record_type = source.record_type
    if not source.is_fixed_width:
        places = [[setting] for setting in ("line_width", "width_unit") if getattr(source, setting)]
        places += [["record_type"]] if record_type and record_type.start else []
        places += [["columns", n] for n, c in source.columns.items() if c.start or c.implied_decimals]
        if places:
            raise SettingError(*places[0], problem="It is for fixed-width files. Give each column a width.")
        return
    if source.format not in (None, "fixed") or source.delimiter:
        raise SettingError(
            "delimiter" if source.delimiter else "format",
            problem="Columns have a width only in fixed-width files. Remove one or the other.",
        )
    if record_type and not record_type.start:
        raise SettingError("record_type", problem="In a fixed-width file, say where it is with start.")
    from_name = [name for name in ("date", "part") if f"{{{name}}}" in (source.files or "")]
    for name in dict.fromkeys([*source.columns, *source.control_columns]):
        column = source.columns.get(name)
        if column and column.position:
            raise SettingError("columns", name, problem="In a fixed-width file, write start for position.")
        elsewhere = name in (*from_name, *source.lacks) or (column and column.is_derived)
        if not (elsewhere or (column and column.width)):
            raise SettingError(
                "columns",
                name,
                problem="Give it a width; or, if these files do not have it, list it in lacks.",
            )
