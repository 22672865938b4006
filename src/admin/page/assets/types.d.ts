// The JSON of the routes under /api. Times and durations are in milliseconds.

interface Status {
  host: string;
  version: string;
  now: number;
  uptime: number;
  draining: boolean;
  reload_failed: boolean;
  needs_login: boolean;
  pools: Pool[];
}

interface Pool {
  name: string;
  listen: string;
  mode: "masters" | "shards" | "off";
  has_admin: boolean;
  groups: Group[] | null;
  shards: Shard[];
  clients: number;
  waiters: number;
  keepalives: number;
  slow_requests: number;
  trend: Point[];
}

interface Countdown {
  left: number;
  all: number;
}

interface Group {
  name: string;
  needed: number;
  masters: Master[];
  change: (Countdown & { other: string[] }) | null;
}

interface Master {
  name: string;
  votes: boolean;
  standing: string;
  reason: string;
  advice: string | null;
  wait: Countdown | null;
  copied: number | null;
  round_trip: number | null;
}

interface Shard {
  name: string;
  up: boolean;
  requests: number;
  pending: number;
  errors: number;
  round_trip: number | null;
}

type Rate = "requests" | "errors" | "granted" | "busy" | "no_quorum";
type Latency = "lock_p50" | "lock_p99" | "shard_p50" | "shard_p99";
type Point = Record<Rate | Latency, number | null>;

/** `id` is the name's exact bytes, percent-encoded. */
interface Name {
  text: string;
  id: string;
}

interface LockFields {
  owner: string;
  fence: string;
  ttl: number;
  masters: number;
  waiters: number;
  kind: string;
  holds: number;
}

interface LockPage {
  cursor: string;
  locks: (LockFields & { name: Name })[];
}

/** A proxy that is not known is empty. */
interface Party {
  owner: string;
  user: string;
  proxy: string;
  client: number;
}

type Hold = Party & { fence: string; ttl: number; age: number };
type Waiter = Party & { waited: number };
type Ending = "held" | "released" | "expired" | "broken" | "lost";

interface Grant extends Party {
  fence: string;
  granted_at: number;
  waited: number;
  no_quorum: number;
  held: number;
  ended: Ending;
  broken_by: string;
  stale: number;
}

type Outcome<T> = { value: T } | { error: string };
type FullInfo = LockFields & { holders: Hold[]; line: Waiter[] };

interface OneLock {
  name: Name;
  now: number;
  info: Outcome<FullInfo | null>;
  history: Outcome<Grant[]> | null;
}

type HotNames = { name: Name; count: number }[];

interface SlowEntry {
  at: number;
  took: number;
  arguments: string[];
  address: string;
  name: string;
  client: number;
  user: string;
  shard: string;
}

interface Connected {
  id: number;
  address: string;
  name: string;
  user: string;
  age: number;
  idle: number;
  command: string | null;
  blocked: boolean;
  bytes: number;
}

// The page's own.

type Child = Node | string | number | false | null | undefined | Child[];
type Tone = "good" | "warn" | "bad" | "info" | "plain";

/** What the address's fragment says. `cursors` lead to the present page of locks. */
type Place = Record<"pool" | "view" | "search" | "cursors" | "name" | "until", string>;

/** A view for admins. `load` may draw what it has so far. */
interface View {
  head: (place: Place) => Child;
  load: (place: Place, signal: AbortSignal, draw: (body: Child) => void) => Promise<Child>;
}
