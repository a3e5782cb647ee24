#!/bin/bash
# Installs the Debian packages that are missing, and neither starts nor enables their servers.
set -eu
missing=()
for package; do
    dpkg-query --show --showformat '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' ||
        missing+=("$package")
done
[ ${#missing[@]} -gt 0 ] || exit 0

# A package's installer asks this program before it starts a server, and 101 means no.
policy=/usr/sbin/policy-rc.d
if [ ! -e $policy ]; then
    trap 'rm $policy' EXIT
    printf '#!/bin/sh\nexit 101\n' >$policy
    chmod +x $policy
fi
apt-get update -qq
apt-get install -qq --yes --no-install-recommends "${missing[@]}"
for unit in $(dpkg --listfiles "${missing[@]}" | grep -E 'systemd/system/[^/@]+\.(service|socket)$'); do
    if command -v systemctl >/dev/null; then systemctl --quiet disable "$(basename "$unit")"; fi
done
