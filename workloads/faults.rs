//! faults FAULT faulty|healthy: ways to wait badly with the standard library, in `culprit`.
//! `faults cycle faulty` hangs, and prints a line when it does.

use std::fs::File;
use std::hint::black_box;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::sync::{Barrier, Mutex, mpsc};
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

static FRONT_LOCK: Mutex<()> = Mutex::new(());
static BACK_LOCK: Mutex<()> = Mutex::new(());
const O_DIRECT: i32 = 0o40000;
const MS: Duration = Duration::from_millis(1);

fn repeat(mut body: impl FnMut() + Send + 'static) {
    spawn(move || {
        loop {
            body();
        }
    });
}

#[inline(never)]
fn request() {
    sleep(MS);
    drop(FRONT_LOCK.lock());
}

fn contend(healthy: bool, mut deed: impl FnMut() + Send + 'static) {
    (0..8).for_each(|_| repeat(request));
    repeat(move || {
        let guard = Some(FRONT_LOCK.lock()).filter(|_| !healthy);
        deed();
        drop(guard);
        sleep(MS);
    });
}

#[inline(never)]
fn sleeping_culprit() {
    sleep(10 * MS);
    black_box(());
}

#[inline(never)]
fn syncing_culprit(file: &File) {
    #[repr(align(4096))]
    struct Block([u8; 4 << 20]);
    static BLOCK: Block = Block([0; 4 << 20]);
    let start = Instant::now();
    while start.elapsed() < 20 * MS {
        file.write_all_at(&BLOCK.0, 0).and_then(|()| file.sync_all()).unwrap();
    }
}

#[inline(never)]
fn busy_culprit(time: Duration) {
    let start = Instant::now();
    while start.elapsed() < time {}
}

#[inline(never)]
fn polling_culprit(jobs: &mpsc::Receiver<()>) {
    while jobs.try_recv().is_err() {
        sleep(MS / 20);
    }
}

#[inline(never)]
fn cross(first: &Mutex<()>, second: &Mutex<()>) {
    static BOTH: Barrier = Barrier::new(2);
    let _first = first.lock();
    BOTH.wait();
    drop(second.lock());
}

fn main() {
    let arguments: Vec<_> = std::env::args().collect();
    let healthy = arguments[2] == "healthy";
    match arguments[1].as_str() {
        "sleep" => contend(healthy, sleeping_culprit),
        "fsync" => {
            let file = File::options()
                .write(true)
                .create_new(true)
                .custom_flags(O_DIRECT)
                .open("synced")
                .unwrap();
            std::fs::remove_file("synced").unwrap();
            contend(
                healthy,
                move || if healthy { sleeping_culprit() } else { syncing_culprit(&file) },
            );
        }
        "channel" => {
            let ((ask, questions), (answer, answers)) = (mpsc::channel(), mpsc::channel());
            repeat(move || {
                questions.recv().unwrap();
                sleeping_culprit();
                answer.send(()).unwrap();
            });
            contend(healthy, move || ask.send(()).ok().and_then(|()| answers.recv().ok()).unwrap());
        }
        "threads" => {
            let cpus = std::thread::available_parallelism().unwrap().get();
            (0..if healthy { 1 } else { 8 * cpus }).for_each(|_| repeat(|| busy_culprit(MS)));
        }
        "poll" => (0..8).for_each(|_| {
            let (post, jobs) = mpsc::channel();
            repeat(move || {
                if healthy {
                    jobs.recv().unwrap()
                } else {
                    polling_culprit(&jobs)
                }
                busy_culprit(MS / 2);
            });
            repeat(move || post.send(()).map(|()| sleep(40 * MS)).unwrap());
        }),
        _ => {
            spawn(|| cross(&FRONT_LOCK, &BACK_LOCK));
            let other = spawn(|| cross(&BACK_LOCK, &FRONT_LOCK));
            sleep(100 * MS);
            println!("hung");
            other.join().unwrap();
        }
    }
    sleep(500 * MS);
}
