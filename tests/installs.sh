#!/usr/bin/env bash
# Installs the last commit as users do, outside the checkout, and runs the demo: tests/installs.sh [PYTHON]
# It downloads every dependency, so CI does not run it.
set -euo pipefail
python=${1:-python3} repository=$(cd "$(dirname "$0")/.." && pwd) scratch=$(mktemp -d)
trap 'chmod -R u+w "$scratch"; rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH

"$python" -m venv env
env/bin/pip install --quiet "git+file://$repository"
env/bin/opkit demo -o from-git
env/bin/opkit dualdomain recon -c demo --t1 a --t2 b -o c 2>&1 | grep "pip install" || [ "${PIPESTATUS[1]}" = 0 ]

env/bin/pip wheel --quiet --no-deps "git+file://$repository"
env/bin/pip uninstall --quiet --yes mri-opkit
rm -rf env/lib/*/site-packages/opkit
env/bin/pip install --quiet ./*.whl
chmod -R a-w env
# Root may write anywhere, unless it gives that right up.
[ "$(id -u)" = 0 ] && as_user=(setpriv --bounding-set=-dac_override) || as_user=()
XDG_CACHE_HOME=$scratch/cache "${as_user[@]}" env/bin/opkit demo -o from-wheel
test -s from-git/demo.png -a -s from-wheel/demo.png -a -d cache/numba
echo "Both installs work on $(env/bin/python --version)"
