"""What devrun tells its command."""

#: Set to 1 under devrun.
UNDER_DEVRUN = "HWPARITY_DEVRUN"
#: The one device that devrun holds, as FAMILY:NAME, if it was given one.
DEVRUN_DEVICE = "HWPARITY_DEVRUN_DEVICE"
#: The tokens of the locks that ancestors hold.
LOCK_TOKENS = "HWPARITY_LOCK_TOKENS"
