import java.io.IOException;
import java.net.StandardProtocolFamily;
import java.net.UnixDomainSocketAddress;
import java.nio.ByteBuffer;
import java.nio.channels.ServerSocketChannel;
import java.nio.channels.SocketChannel;

/** Answers the clients of service.c. It keeps so much that each collection is a full one. */
public final class Hoard {
    private static final int[][] KEPT = new int[3_400_000][];
    private static volatile byte[] scratch;

    private Hoard() {}

    private static void converse(SocketChannel client) {
        try (client) {
            for (var buffer = ByteBuffer.allocate(1); client.read(buffer) > 0; buffer.clear()) {
                for (int page = 0; page < 100; page++) {
                    scratch = new byte[5000];
                }
                client.write(buffer.flip());
            }
        } catch (IOException error) {
            System.err.println(error);
        }
    }

    public static void main(String[] arguments) throws IOException {
        java.util.Arrays.setAll(KEPT, index -> new int[2]);
        System.gc();
        try (var listener = ServerSocketChannel.open(StandardProtocolFamily.UNIX)) {
            listener.bind(UnixDomainSocketAddress.of("service.socket"));
            System.out.println("ready");
            while (true) {
                SocketChannel client = listener.accept();
                new Thread(() -> converse(client)).start();
            }
        }
    }
}
