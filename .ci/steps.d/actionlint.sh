#!/usr/bin/env bash
# The workflows, and with shellcheck the scripts in them.
set -euo pipefail
cd "$(dirname "$0")/../.."

tools="${XDG_CACHE_HOME:-$HOME/.cache}/pytest-hwparity/actionlint"
if [ ! -e "$tools/installed" ]; then
  rm -rf "$tools"
  micromamba create --yes --quiet --prefix "$tools" --channel conda-forge actionlint shellcheck
  touch "$tools/installed"
fi

"$tools/bin/actionlint" -shellcheck "$tools/bin/shellcheck" .github/workflows/*.yml
