"""`[reconcile.PROVIDER]`: where a provider's reports are, and how to read them."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from tillbook.config.section import Section, check_secret, check_url, dollars
from tillbook.fields import Name, check_timezone
from tillbook.money.amounts import DOLLAR
from tillbook.pricing.usage import UNITS

LABEL_COLUMNS = ("provider_request_id", "request_id", "model", "service_tier", "at", "day", "currency")
FIGURE_COLUMNS = (UNITS[0], "cost", *UNITS[1:], "calls")


class ReportSource(Section, frozen=True):
    admin_key: str | None = None
    """The key for OpenAI's or Anthropic's usage API."""
    base_url: str | None = None
    files: str | None = None
    """A pattern for the exported files, such as exports/*.csv."""
    columns: dict[str, str | list[str]] = {}
    """Our name for a column, and the file's. Several figures are added up; several keys go from narrow to wide."""
    cost_unit: Literal["dollars", "cents", "micro-dollars"] = "dollars"
    timezone: Name = "UTC"
    """The time zone of a file's times that name none."""
    complete: bool = False
    """Every file has all the usage of the days that it mentions."""
    accounts: dict[str, Name] = {}
    """The provider's keys and projects that serve one account alone."""
    approval_above: Any = "10"
    lookback_days: Annotated[int, Meta(ge=1, le=366)] = 40
    lag_hours: Annotated[int, Meta(ge=0, le=240)] = 24

    def __post_init__(self) -> None:
        check_secret("admin_key", self.admin_key)
        check_timezone(self.timezone)
        check_url("base_url", self.base_url)
        self.approval_limit()
        for ours, theirs in self.columns.items():
            if ours not in (*LABEL_COLUMNS, "key", *FIGURE_COLUMNS):
                known = ", ".join([*LABEL_COLUMNS, "key", "cost", "calls"])
                raise ValueError(f"columns: {ours} is not one of {known} or a unit of usage, such as input_tokens")
            if not theirs or not all(theirs) or (ours in LABEL_COLUMNS and not isinstance(theirs, str)):
                raise ValueError(f"columns: {ours} needs the name of a column; only figures and key take a list")

    @property
    def has_reports(self) -> bool:
        """Return whether there are reports to read without being given a file."""
        return bool(self.admin_key or self.files)

    def approval_limit(self) -> int:
        return int(dollars(self.approval_above, "reconcile: approval_above") * DOLLAR)
