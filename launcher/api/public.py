"""All that `launcher.api` exports."""

from agent.core.errors import MayflyError
from agent.core.records.model import Phase, PodState, Reason, Status
from agent.core.transfer.progress import Progress
from launcher.api.costs import CostClient
from launcher.api.endings import EndingClient
from launcher.api.files import FileClient
from launcher.api.keeping import KeepClient
from launcher.api.launches import LaunchClient
from launcher.api.market import MarketClient
from launcher.api.names import Name, Names
from launcher.api.report_data import ReportClient
from launcher.api.reruns import RerunClient
from launcher.api.runs import live_and_recent
from launcher.base.errors import ConfigError, WaitTimeoutError
from launcher.base.reporter import Reporter
from launcher.launch.spawn import Spawn
from launcher.providers.offers import Offer
from launcher.runs.bill import Bill
from launcher.runs.fetch import Fetched
from launcher.runs.rm import Removal
from launcher.runs.status import RunStatus

__all__ = [
    "Bill",
    "ConfigError",
    "Fetched",
    "Mayfly",
    "MayflyError",
    "Name",
    "Names",
    "Offer",
    "Phase",
    "PodState",
    "Progress",
    "Reason",
    "Removal",
    "Reporter",
    "RunStatus",
    "Spawn",
    "Status",
    "WaitTimeoutError",
    "live_and_recent",
]


class Mayfly(
    LaunchClient,
    KeepClient,
    EndingClient,
    ReportClient,
    CostClient,
    MarketClient,
    FileClient,
    RerunClient,
):
    """One project. Progress goes to the reporter, and what fails raises a MayflyError."""
