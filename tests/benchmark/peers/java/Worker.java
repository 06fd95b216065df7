import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import org.redisson.Redisson;
import org.redisson.api.RBucket;
import org.redisson.api.RLock;
import org.redisson.api.RedissonClient;
import org.redisson.client.codec.LongCodec;
import org.redisson.config.Config;

/** The benchmark's Java worker, for Redisson. It obeys the `lock` order of src/locks.rs. */
public class Worker {
    record Turns(int all, List<Long> waits) {}

    static final Map<Integer, RedissonClient> CLIENTS = new HashMap<>();

    static RedissonClient client(int port) {
        return CLIENTS.computeIfAbsent(port, unused -> {
            Config config = new Config();
            config.useSingleServer().setAddress("redis://127.0.0.1:" + port);
            return Redisson.create(config);
        });
    }

    static Turns takeTurns(RLock lock, RBucket<Long> count, long end) {
        List<Long> waits = new ArrayList<>();
        int all = 0;
        do {
            long asked = System.nanoTime();
            lock.lock();
            if (count != null) {
                waits.add((System.nanoTime() - asked) / 1000);
                Long seen = count.get();
                count.set(seen == null ? 1 : seen + 1);
            }
            lock.unlock();
            all++;
        } while (System.nanoTime() < end);
        return new Turns(all, waits);
    }

    static String contend(String[] order, ExecutorService threads) throws Exception {
        String variant = order[1];
        RedissonClient locks = client(Integer.parseInt(order[2]));
        int dataPort = Integer.parseInt(order[3]);
        RBucket<Long> count = dataPort == 0 ? null : client(dataPort).getBucket("count", LongCodec.INSTANCE);
        long end = System.nanoTime() + Long.parseLong(order[5]) * 1_000_000;
        List<Callable<Turns>> tasks = new ArrayList<>();
        for (int task = 0; task < Integer.parseInt(order[4]); task++) {
            String name = variant + (count == null ? "-own-" + task : "-hot");
            RLock lock = variant.equals("redisson-fair") ? locks.getFairLock(name) : locks.getLock(name);
            tasks.add(() -> takeTurns(lock, count, end));
        }
        List<Integer> inTime = new ArrayList<>();
        List<Long> waits = new ArrayList<>();
        int all = 0;
        for (Future<Turns> task : threads.invokeAll(tasks)) {
            inTime.add(task.get().all() - 1);
            all += task.get().all();
            waits.addAll(task.get().waits());
        }
        return "{\"turns\":%s,\"all\":%d,\"waits_us\":%s}".formatted(inTime, all, waits);
    }

    public static void main(String[] arguments) {
        int status = 0;
        try (BufferedReader orders = new BufferedReader(new InputStreamReader(System.in))) {
            ExecutorService threads = Executors.newFixedThreadPool(512);
            for (String order; (order = orders.readLine()) != null; ) {
                System.out.println(contend(order.split(" "), threads));
            }
        } catch (Exception error) {
            error.printStackTrace();
            status = 1;
        }
        // Redisson's threads would keep the process alive.
        System.exit(status);
    }
}
