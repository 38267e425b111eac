"""The table of settings, gathered from the frameworks and the vendors."""

from ..core.setting import PROCESS_START, Setting
from ..frameworks import ADAPTERS, LIBRARY_SETTINGS
from ..hardware import VENDORS

_ROWS = (
    *(row for adapter in ADAPTERS.values() for row in adapter.settings),
    *(row for vendor in VENDORS.values() for row in vendor.settings),
    *LIBRARY_SETTINGS,
    Setting("LD_LIBRARY_PATH", (PROCESS_START,)),
)
SETTINGS = {row.name: row for row in _ROWS}
ENVIRONMENT_SETTINGS = tuple(row.name for row in _ROWS if row.in_environment)
CHOOSERS = tuple(row.name for row in _ROWS if row.chooses_device and row.in_environment)
