# shellcheck shell=bash
# Sourced by .ci/run. The report's page is tested in Debian's Chromium, and those tests may not skip here.

if ! command -v chromium >/dev/null; then
  (
    as_root=()
    [ "$(id -u)" -eq 0 ] || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
      apt-get install -y -qq --no-install-recommends chromium fonts-liberation
  )
fi
export HWPARITY_REQUIRE_BROWSER=1
