import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.net.URI;
import java.util.Scanner;
import java.util.concurrent.FutureTask;

final class Driver {
  private static Locks locks;
  private static Locks.Lease lease;
  private static FutureTask<Locks.Lease> started;

  public static void main(String[] args) throws Exception {
    URI url = URI.create(System.getenv("REDLOCK_URL"));
    String password = url.getUserInfo() == null ? null : url.getUserInfo().split(":")[1];
    locks = new Locks(url.getHost(), url.getPort(), password);
    for (Scanner lines = new Scanner(System.in, UTF_8); lines.hasNextLine(); ) {
      try {
        System.out.println(serve(lines.nextLine().split("\t")));
      } catch (Locks.BusyException e) {
        System.out.println("busy");
      } catch (Locks.NoQuorumException e) {
        System.out.println("noquorum");
      } catch (Locks.LostException e) {
        System.out.println("lost");
      } catch (IOException e) {
        System.out.println("error " + e);
      }
    }
  }

  private static String serve(String[] words) throws Exception {
    switch (words[0]) {
      case "acquire":
        lease = acquire(words);
        break;
      case "start":
        started = new FutureTask<>(() -> acquire(words));
        new Thread(started).start();
        return "started";
      case "join":
        lease = started.get();
        break;
      case "extend":
        lease.extend(Integer.parseInt(words[1]));
        break;
      case "release":
        lease.close();
        return "released";
      default:
        break;
    }
    return "held " + lease.token + " " + lease.fence + " " + lease.remainingMs();
  }

  private static Locks.Lease acquire(String[] words) throws IOException {
    return locks.acquire(words[1], Integer.parseInt(words[2]), Integer.parseInt(words[3]));
  }
}
