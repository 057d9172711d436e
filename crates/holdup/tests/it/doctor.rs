//! A machine that cannot record is told why, before the command runs.

use crate::support::Bench;
use crate::systems::without;

#[test]
fn this_machine_is_ready() {
    Bench::new().holdup(&["doctor"]).ok().prints("holdup can record here");
}

#[test]
fn each_lack_is_named_with_its_fix() {
    let bench = Bench::new();
    bench.shell("cp $HOLDUP holdup; chmod 777 .").ok();
    let hide_btf = "unshare -m sh -c 'mount -t tmpfs none /sys/kernel/btf && exec \"$@\"' -";
    let old = format!("setarch --uname-2.6 {}", without(&bench, "btf_bpf_task_pt_regs"));
    for (lack, words) in [
        ("setpriv --reuid=65534 --regid=65534 --clear-groups", "sudo"),
        ("setpriv --bounding-set=-all", "CAP_BPF"),
        (&*old, "boot Linux 5.15 or later"),
        (hide_btf, "CONFIG_DEBUG_INFO_BTF"),
    ] {
        bench.shell(&format!("{lack} ./holdup doctor")).exits(1).prints(words);
        let refusal = bench.shell(&format!("{lack} ./holdup -- touch ran")).exits(125).says(words);
        assert_eq!((refusal.stderr.lines().count(), bench.path("ran").exists()), (1, false));
    }
}
