import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.ReentrantLock;

/** Monitors monitor|lock: one slow holder and two quick takers, beside an idle pool. */
public final class Monitors {
    private static final Object MONITOR = new Object();
    private static final ReentrantLock LOCK = new ReentrantLock();
    private static final AtomicLong WAIT_NS = new AtomicLong();
    private static boolean usesMonitor;
    private static volatile boolean done;

    private Monitors() {}

    private static void pause(int milliseconds) {
        try {
            Thread.sleep(milliseconds);
        } catch (InterruptedException e) {
            throw new IllegalStateException(e);
        }
    }

    private static void slow() {
        if (usesMonitor) {
            synchronized (MONITOR) {
                pause(40);
            }
        } else {
            LOCK.lock();
            pause(40);
            LOCK.unlock();
        }
    }

    private static void quick() {
        long before = System.nanoTime();
        if (usesMonitor) {
            synchronized (MONITOR) {
                WAIT_NS.addAndGet(System.nanoTime() - before);
            }
        } else {
            LOCK.lock();
            WAIT_NS.addAndGet(System.nanoTime() - before);
            LOCK.unlock();
        }
    }

    private static void take() {
        for (; !done; pause(1)) {
            quick();
        }
    }

    public static void main(String[] arguments) {
        usesMonitor = arguments[0].equals("monitor");
        var pool = Executors.newFixedThreadPool(4);
        pool.execute(Monitors::take);
        pool.execute(Monitors::take);
        for (int round = 0; round < 20; round++, pause(5)) {
            pool.execute(() -> {});
            slow();
        }
        done = true;
        pool.shutdown();
        System.out.println("{\"wait_ns\": " + WAIT_NS + "}");
    }
}
