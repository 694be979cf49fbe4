"""What --hw-watcher sets for every test, whichever family it uses or none.

Each variable is read by one vendor's runtime only. A family adds others through `Device.watcher_environment`.
"""

VENDOR_WATCHERS = {
    "TT_METAL_WATCHER": "2",
    "AMD_SERIALIZE_KERNEL": "3",
    "AMD_SERIALIZE_COPY": "3",
    "AMD_LOG_LEVEL": "1",
    "CUDA_LAUNCH_BLOCKING": "1",
}
