"""Settings of change data capture: sources that read a database's change log or Debezium events."""

from typing import TYPE_CHECKING, Annotated, Literal, Self, cast

from pydantic import Field, model_validator

from entrepot.project.settings import Mistake, Settings, require_choice

if TYPE_CHECKING:
    from entrepot.project.sources import Source

Scale = Annotated[int, Field(strict=True, ge=0, le=1000)]
Encoding = Scale | Literal["plain", "days", "milliseconds", "microseconds", "nanoseconds"]


class CaptureSettings(Settings):
    """The settings of a source that is a change log."""

    capture: bool = False
    """Read the table's change log: PostgreSQL's logical decoding, or the binlog of MariaDB and MySQL."""
    slot: Annotated[str, Field(pattern=r"^[a-z0-9_]{1,63}$")] | None = None
    """The name of the PostgreSQL replication slot and publication. By default, one is generated."""
    kafka: str | None = None
    """The Kafka brokers that hold Debezium events, as "host:9092", with commas between several."""
    topic: str | None = None
    """The Kafka topic."""
    kafka_options: dict[str, str] = {}
    """Further settings of librdkafka, such as "security.protocol" and "sasl.password"."""
    encoded: dict[str, Encoding] = {}
    """For Debezium events with no schema, by column: the scale of a base64 decimal, or the unit of a time."""

    @property
    def is_debezium(self) -> bool:
        return bool(self.kafka) or cast("Source", self).format == "debezium"

    @property
    def is_log(self) -> bool:
        """True if the source is a change log, whether read directly or as Debezium events."""
        return self.capture or self.is_debezium

    @model_validator(mode="after")
    def _check_capture_settings(self) -> Self:
        source = cast("Source", self)
        for setting, applies, needed in (
            ("capture", source.database and source.table, "database and table"),
            ("slot", self.capture, "capture = true"),
            ("topic", self.kafka, "kafka"),
            ("kafka_options", self.kafka, "kafka"),
            ("kafka", self.topic, "topic"),
            ("encoded", self.is_debezium, 'kafka or format = "debezium"'),
        ):
            if getattr(self, setting) and not applies:
                raise Mistake(setting, problem=f"It needs {needed}. Add that, or remove {setting}.")
        if not self.is_log:
            return self
        if source.delivery != "changes":
            raise Mistake("delivery", problem='A change log delivers changes. Set delivery = "changes".')
        if self.kafka and source.format not in (None, "debezium"):
            raise Mistake("format", problem='From Kafka, only "debezium" is read. Remove format.')
        if source.format == "debezium" and not (source.files or self.kafka):
            raise Mistake("format", problem="Debezium events come from files or kafka. Remove format.")
        for setting in ("inscribed_at", "sequence", "deleted", "cursor", "records"):
            if getattr(source, setting):
                raise Mistake(
                    setting, problem=f"The log itself says what changed, and when. Remove {setting}."
                )
        for column in self.encoded:
            require_choice(column, source.columns, "a declared column", "encoded", column)
        return self
