import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.Collections;
import java.util.concurrent.Callable;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import org.redisson.Redisson;
import org.redisson.api.RBucket;
import org.redisson.api.RLock;
import org.redisson.api.RedissonClient;
import org.redisson.client.codec.LongCodec;
import org.redisson.config.Config;

/**
 * A Java service that locks with Redisson, and answers each line of its input with one line. Its
 * arguments are "standalone" or "cluster", and the URL of one server.
 */
public final class Peer {
    private final RedissonClient redisson;

    private Peer(RedissonClient redisson) {
        this.redisson = redisson;
    }

    public static void main(String[] arguments) throws Exception {
        var config = new Config();
        if (arguments[0].equals("cluster")) {
            config.useClusterServers().addNodeAddress(arguments[1]);
        } else {
            config.useSingleServer().setAddress(arguments[1]);
        }
        var peer = new Peer(Redisson.create(config));
        try {
            System.out.println("ready");
            var orders = new BufferedReader(new InputStreamReader(System.in));
            for (String order; (order = orders.readLine()) != null; ) {
                System.out.println(peer.obey(order.split(" ")));
            }
        } finally {
            peer.redisson.shutdown();
        }
    }

    private Object obey(String[] words) throws Exception {
        RLock lock = redisson.getLock(words[1]);
        return switch (words[0]) {
            case "try" -> lock.tryLock();
            case "lock" -> {
                lock.lock(1, TimeUnit.HOURS);
                yield "locked";
            }
            case "fence" -> redisson.getFencedLock(words[1]).lockAndGetToken();
            case "unlock" -> {
                lock.unlock();
                yield "unlocked";
            }
            case "holds" -> lock.isHeldByCurrentThread();
            case "force" -> lock.forceUnlock();
            case "sell" -> sell(lock, words[2], Integer.parseInt(words[3]), Integer.parseInt(words[4]));
            default -> throw new IllegalArgumentException("unknown order: " + words[0]);
        };
    }

    /** Each thread tries to buy `each` times. Answers how many were sold. */
    private int sell(RLock lock, String key, int threads, int each) throws Exception {
        RBucket<Long> stock = redisson.getBucket(key, LongCodec.INSTANCE);
        Callable<Integer> buyer = () -> {
            int sold = 0;
            for (int attempt = 0; attempt < each; attempt++) {
                sold += sellOne(lock, stock);
            }
            return sold;
        };
        var pool = Executors.newFixedThreadPool(threads);
        try {
            int sold = 0;
            for (var result : pool.invokeAll(Collections.nCopies(threads, buyer))) {
                sold += result.get();
            }
            return sold;
        } finally {
            pool.shutdown();
        }
    }

    /** A read and then a write, which oversells unless the lock excludes. */
    private static int sellOne(RLock lock, RBucket<Long> stock) {
        lock.lock();
        try {
            long left = stock.get();
            if (left == 0) {
                return 0;
            }
            stock.set(left - 1);
            return 1;
        } finally {
            lock.unlock();
        }
    }
}
