#!/bin/bash
# The first process of a test host, in new namespaces: boot.sh NAME DISK SHARED FOLDER...
# The host sees this machine's files, and each FOLDER, through overlays that send all its writes
# to DISK. Only SHARED is common to the hosts. It ends when its standard input is closed.
set -eu
name=$1 disk=$2 shared=$3 root=$2/root
shift 3

overlay() {
    mkdir -p "$disk/$2" "$disk/$2.work" "$root$1"
    mount -t overlay overlay -o "lowerdir=$1,upperdir=$disk/$2,workdir=$disk/$2.work" "$root$1"
}

overlay / files
mount -t proc proc "$root/proc"
mount -t sysfs -o ro sysfs "$root/sys"
mount --rbind /dev "$root/dev"
mount -t tmpfs tmpfs "$root/dev/shm"
mount -t tmpfs -o mode=755 tmpfs "$root/run"
mount -t tmpfs -o mode=755 tmpfs "$root/etc/profile.d"
mkdir -p -m 1777 "$disk/tmp"
mount --bind "$disk/tmp" "$root/tmp"
for folder; do overlay "$folder" "layer${folder//\//-}"; done
mkdir -p "$root/shared" "$root/home/node" "$root/run/old"
mount --bind "$shared" "$root/shared"

cd "$root"
pivot_root . run/old
umount --lazy /run/old
sed -i '/^root:/s|:/root:|:/home/node:|' /etc/passwd
hostname "$name"
ip link set lo up
echo ready
while read -r; do :; done
