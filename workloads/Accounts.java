import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.ReentrantLock;
import java.util.concurrent.locks.ReentrantReadWriteLock;

/**
 * Accounts monitor|lock|rwlock SECONDS: two locks that one line waits for. Each has a holder of its
 * own, and one is held three times as long as the other.
 */
public final class Accounts {
    private static final class Account {
        private final Lock plain = new ReentrantLock();
        private final ReentrantReadWriteLock shared = new ReentrantReadWriteLock();
    }

    private static String mode;
    private static volatile boolean done;

    private Accounts() {}

    private static void pause(int milliseconds) {
        try {
            Thread.sleep(milliseconds);
        } catch (InterruptedException e) {
            throw new IllegalStateException(e);
        }
    }

    private static void under(Account account, int milliseconds) {
        if (mode.equals("monitor")) {
            synchronized (account) {
                pause(milliseconds);
            }
            return;
        }
        Lock side = milliseconds == 0 ? account.shared.readLock() : account.shared.writeLock();
        Lock lock = mode.equals("lock") ? account.plain : side;
        lock.lock();
        pause(milliseconds);
        lock.unlock();
    }

    private static void audit(Account account) {
        under(account, 75);
        pause(25);
    }

    private static void settle(Account account) {
        under(account, 25);
        pause(75);
    }

    private static void read(Account account) {
        under(account, 0);
        pause(1);
    }

    private static void repeat(String name, Runnable job) {
        new Thread(() -> {
            while (!done) {
                job.run();
            }
        }, name).start();
    }

    public static void main(String[] arguments) {
        mode = arguments[0];
        Account first = new Account();
        Account second = new Account();
        repeat("accounts-keeper-of-the-first", () -> audit(first));
        repeat("accounts-keeper-of-the-second", () -> settle(second));
        repeat("accounts-reader-of-the-first", () -> read(first));
        repeat("accounts-reader-of-\u0442\u0432\u043e", () -> read(second));
        System.out.println("ready");
        pause(1000 * Integer.parseInt(arguments[1]));
        done = true;
    }
}
