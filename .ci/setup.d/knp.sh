# shellcheck shell=bash
# Sourced by .ci/run. tests/knp compiles its stand-in, and may not skip here for want of a C compiler.

if ! command -v cc >/dev/null; then
  (
    as_root=()
    [ "$(id -u)" -eq 0 ] || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends gcc libc6-dev
  )
fi
export HWPARITY_REQUIRE_CC=1
