//! The differential check at full size: every stack is both recognised and unwound.

use anyhow::Result;

use crate::process::{numbers_before, run, words};
use crate::{DB_READ, Setup};

const SWITCHES: f64 = 5e6;
const STRESSORS: [&str; 12] = [
    "hdd", "aio", "open", "pipe", "fifo", "sock", "sockpair", "vm", "mmap", "signal", "sigq",
    "switch",
];

pub fn check(setup: &mut Setup) -> Result<()> {
    let own = ["ledger", "frames", "ping_pong", "dovecot-load.sh"].map(|name| setup.workload(name));
    let stress = STRESSORS.map(|name| format!("stress-ng -q --{name} 4 -t 3"));
    let stock = [DB_READ, "sysbench threads --threads=16 --time=3 run"]
        .into_iter()
        .chain(stress.iter().map(|it| &**it));
    let commands: Vec<_> = own.iter().map(|it| vec![&**it]).chain(stock.map(words)).collect();
    let (mut switches, mut user, mut kernel, mut disagreements) = (0.0, 0.0, 0.0, 0.0);
    println!(
        "\n{:<28}{:>12}{:>14}{:>16}",
        "differential check", "switches", "user stacks", "kernel stacks"
    );
    while switches < SWITCHES || user < SWITCHES {
        for command in &commands {
            let said =
                run(&[&[&*setup.holdup, "record", "--verify-stacks", "-m", "128M"], &command[..]]
                    .concat())?
                .stderr;
            let sum = |word| numbers_before(&said, word).iter().sum::<f64>();
            let [own_user, own_kernel] = numbers_before(&said, " checked")[..] else {
                anyhow::bail!("no counts in: {said}")
            };
            let name = command.get(2).filter(|_| command[0] == "stress-ng").or(command.first());
            let name = name.and_then(|it| it.rsplit('/').next()).unwrap_or_default();
            println!("{name:<28}{:>12}{own_user:>14}{own_kernel:>16}", sum(" switches"));
            switches += sum(" switches");
            (user, kernel) = (user + own_user, kernel + own_kernel);
            disagreements += sum(" disagreements");
        }
    }
    let what = format_args!(
        "{disagreements} disagreements in {switches} switches: {user} user and {kernel} kernel stacks"
    );
    setup.target(disagreements == 0.0, what);
    Ok(())
}
