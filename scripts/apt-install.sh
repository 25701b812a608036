#!/bin/sh
# As root: installs Debian packages without starting their services, now or at boot.
set -eu
export DEBIAN_FRONTEND=noninteractive

# One at a time, since the policy file below is the whole machine's.
exec 9</etc/apt
flock 9

# Debian starts each service that it installs, unless this file says no.
policy=/usr/sbin/policy-rc.d
if [ ! -e "$policy" ]; then
    trap 'rm -f "$policy"' EXIT
    trap 'exit 1' HUP INT TERM
    printf '#!/bin/sh\nexit 101\n' >"$policy"
    chmod 755 "$policy"
fi

new=""
for service in postgresql redis-server nginx pgbouncer; do
    [ -e "/etc/init.d/$service" ] || new="$new $service"
done

# One unreachable source fails the update, and the others may still have the packages.
apt-get update -qq || true
apt-get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=300 "$@"

for service in $new; do
    [ ! -e "/etc/init.d/$service" ] || update-rc.d "$service" disable
done
