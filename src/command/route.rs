//! The ways in which a command is served.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// To the one shard that has all its keys.
    Keyed,
    /// Each shard gets its own keys.
    Split(Split),
    /// As `Keyed`, on a connection of its own.
    Blocking,
    /// Any one shard can answer.
    AnyShard,
    EveryShard(Merge),
    /// About one server, so it has an answer only in a pool of one.
    SoleShard,
    /// Waits for the replicas of every shard.
    Wait,
    Scan,
    /// To the shard that the channel hashes to.
    Publish(Topic),
    Subscription(Subscription),
    Transaction(Transaction),
    /// Answered by the proxy.
    Local(Local),
    Lock,
    Fenced,
    /// Means nothing without a subcommand.
    Container,
    /// The text completes "... is not supported through the proxy: ".
    Unsupported(&'static str),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Split {
    /// The values, in the order of the keys.
    Values,
    /// The sum of the counts.
    Count,
    /// Keys come with values, and every part answers OK.
    Pairs,
}

/// How every shard's reply becomes one. But for `AnySuccess`, an error from one is the reply.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Merge {
    First,
    AnySuccess,
    Sum,
    /// The smallest integer, or the smallest at each position of an array.
    Least,
    /// The largest integer at each position of an array.
    Most,
    /// Key names, one shard's after another's.
    Keys,
    /// Names, each once.
    Union,
    /// One of the key names, at random.
    RandomKey,
    /// SLOWLOG's entries, newest first.
    Newest,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Topic {
    Channel,
    Pattern,
    ShardChannel,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Subscription {
    Add(Topic),
    Remove(Topic),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Transaction {
    Multi,
    Exec,
    Discard,
    Watch,
    Unwatch,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Local {
    Auth,
    Hello,
    Select,
    Ping,
    Echo,
    Time,
    Info,
    Quit,
    Reset,
    WhoAmI,
    ConfigGet,
    /// Refused in Redis's own words, by which clients tell that a server stands alone.
    Cluster,
    Client(Client),
    Tracking(Tracking),
    Command(Catalog),
    Proxy(Proxy),
    LockHistory,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Proxy {
    Slowlog,
    HotKeys,
    HotLocks,
    Help,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Client {
    Id,
    GetName,
    SetName,
    SetInfo,
    Info,
    List,
    Reply,
    Kill,
    Unblock,
    /// Changes nothing here, as with NO-EVICT.
    Hint,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Catalog {
    All,
    Count,
    Docs,
    Info,
    List,
}

/// The subcommands of CLIENT for client-side caching.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tracking {
    /// CLIENT TRACKING itself.
    Switch,
    Caching,
    GetRedirect,
    Info,
}
