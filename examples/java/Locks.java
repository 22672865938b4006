import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.EOFException;
import java.io.IOException;
import java.io.InputStreamReader;
import java.net.InetSocketAddress;
import java.net.Socket;
import java.net.SocketException;
import java.net.SocketTimeoutException;
import java.util.ArrayList;
import java.util.List;
import java.util.UUID;

/**
 * Locks through redlock-proxy, with only the JDK. Threads may share one Locks.
 *
 * <pre>try (var lease = locks.acquire("orders", 10_000, 30_000)) { work(lease.fence); }</pre>
 */
public final class Locks {
  private static final int TIMEOUT_MS = 5000;

  /** Someone else holds the lock. */
  public static final class BusyException extends IOException {}

  /** The lease ran out or was broken: someone else may have held the lock since. */
  public static final class LostException extends IOException {}

  /** Too few masters answered to decide. */
  public static final class NoQuorumException extends IOException {
    NoQuorumException(String message) {
      super(message);
    }
  }

  /** One acquisition, which any thread may use. Closing it releases the lock. */
  public final class Lease implements AutoCloseable {
    public final String name;
    public final String token;
    public final long fence;
    private volatile long deadline;

    private Lease(String name, String token, long fence, long deadline) {
      this.name = name;
      this.token = token;
      this.fence = fence;
      this.deadline = deadline;
    }

    /** Stop before this reaches 0. */
    public long remainingMs() {
      return Math.max(0, (deadline - System.nanoTime()) / 1_000_000);
    }

    /** Makes the lease last at least ttlMs from now. */
    public synchronized void extend(int ttlMs) throws IOException {
      long sent = System.nanoTime();
      long validity = (long) call(0, "EXTEND", name, token, ttlMs, "RESET");
      deadline = sent + validity * 1_000_000;
      if (validity == 0) {
        throw new LostException();
      }
    }

    @Override
    public synchronized void close() throws IOException {
      deadline = System.nanoTime();
      if ((long) call(0, "UNLOCK", name, token) == 0) {
        throw new LostException();
      }
    }
  }

  private final String host;
  private final int port;
  private final String password;

  /** The password may be null. */
  public Locks(String host, int port, String password) {
    this.host = host;
    this.port = port;
    this.password = password;
  }

  /** Queues for the lock for up to waitMs. */
  public Lease acquire(String name, int ttlMs, int waitMs) throws IOException {
    long sent = System.nanoTime();
    UUID id = UUID.randomUUID();
    List<?> grant = (List<?>) call(waitMs, "LOCK", name, ttlMs, "WAIT", waitMs, "ID", id);
    if (grant == null) {
      throw new BusyException();
    }
    long waited = (long) grant.get(3);
    long deadline = sent + (waited + (long) grant.get(1)) * 1_000_000;
    Lease lease = new Lease(name, (String) grant.get(0), (long) grant.get(2), deadline);
    // Clocks drift over a long wait, so take a fresh deadline.
    if (System.nanoTime() - sent > 1_000_000_000) {
      lease.extend(ttlMs);
    }
    return lease;
  }

  /** Sends it again if the connection fails. The lock's ID makes that safe. */
  private Object call(int waitMs, Object... command) throws IOException {
    try {
      return callOnce(waitMs, command);
    } catch (SocketException | SocketTimeoutException | EOFException failure) {
      return callOnce(waitMs, command);
    }
  }

  private Object callOnce(int waitMs, Object... command) throws IOException {
    try (Socket socket = new Socket()) {
      socket.connect(new InetSocketAddress(host, port), TIMEOUT_MS);
      socket.setSoTimeout(Math.addExact(TIMEOUT_MS, waitMs));
      var replies = new BufferedReader(new InputStreamReader(socket.getInputStream(), UTF_8));
      if (password != null) {
        write(socket, "AUTH", password);
        read(replies);
      }
      write(socket, command);
      return read(replies);
    }
  }

  private static void write(Socket socket, Object... command) throws IOException {
    var request = new StringBuilder("*" + command.length + "\r\n");
    for (Object word : command) {
      request.append("$" + word.toString().getBytes(UTF_8).length + "\r\n" + word + "\r\n");
    }
    socket.getOutputStream().write(request.toString().getBytes(UTF_8));
  }

  /** Enough of RESP2 for the lock commands, whose strings hold no line ends. */
  private static Object read(BufferedReader replies) throws IOException {
    String line = readLine(replies);
    String rest = line.substring(1);
    if (line.startsWith("-")) {
      throw rest.startsWith("NOQUORUM") ? new NoQuorumException(rest) : new IOException(rest);
    } else if (rest.equals("-1")) {
      return null;
    } else if (line.startsWith(":")) {
      return Long.parseLong(rest);
    } else if (line.startsWith("*")) {
      var items = new ArrayList<>();
      while (items.size() < Integer.parseInt(rest)) {
        items.add(read(replies));
      }
      return items;
    }
    return line.startsWith("$") ? readLine(replies) : rest;
  }

  /** Unlike BufferedReader.readLine, it never returns a line that was cut short. */
  private static String readLine(BufferedReader replies) throws IOException {
    var line = new StringBuilder();
    for (int next = replies.read(); next != '\n'; next = replies.read()) {
      if (next < 0) {
        throw new EOFException("the proxy closed the connection");
      }
      line.append((char) next);
    }
    return line.toString().strip();
  }
}
