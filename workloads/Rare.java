import java.util.concurrent.Executors;
import java.util.concurrent.locks.ReentrantLock;

/** Rare TAKERS MS: three holds of a lock that is otherwise free, beside a pool that has few jobs. */
public final class Rare {
    private static final ReentrantLock LOCK = new ReentrantLock();
    private static long rounds;

    private Rare() {}

    private static void pause(int milliseconds) {
        try {
            Thread.sleep(milliseconds);
        } catch (InterruptedException e) {
            throw new IllegalStateException(e);
        }
    }

    private static void request() {
        for (; ; pause(5)) {
            LOCK.lock();
            LOCK.unlock();
            // Without any work, it would be polling.
            for (long end = System.nanoTime() + 100_000; System.nanoTime() < end; ) {
                rounds++;
            }
        }
    }

    public static void main(String[] arguments) {
        int takers = Integer.parseInt(arguments[0]);
        int holdMs = Integer.parseInt(arguments[1]);
        var pool = Executors.newFixedThreadPool(takers + 2);
        for (int i = 0; i < takers; i++) {
            pool.execute(Rare::request);
        }
        for (int round = 0; round < 3; round++) {
            pause(200);
            pool.execute(() -> pause(10));
            LOCK.lock();
            pause(holdMs);
            LOCK.unlock();
        }
        pause(20);
        System.exit(0);
    }
}
