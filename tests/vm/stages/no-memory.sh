# shellcheck shell=sh
# The kernel has started without the memory controller, as a Raspberry Pi's does.

mkdir /boot/firmware
printf 'console=tty1 rootwait\ncgroup_memory=1 cgroup_enable=memory\n' >/boot/firmware/cmdline.txt
install_release good && exit 1
expect_text "the cure" "second line of /boot/firmware/cmdline.txt" /run/installer.log
expect "what was installed" "" "$(leftovers)"
