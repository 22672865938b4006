use std::collections::BTreeSet;
use std::env;

use redis::{AsyncTypedCommands, Client, RedisResult, Script, TypedCommands, cmd};

fn blocking(client: &Client, keys: &[String]) -> RedisResult<()> {
    let mut redis = client.get_connection()?;
    let peek = Script::new("return redis.call('GET', KEYS[1])");
    for key in keys {
        redis.set(key, key)?;
        assert_eq!(&peek.key(key).invoke::<String>(&mut redis)?, key);
    }
    let scanned: RedisResult<BTreeSet<String>> = redis.scan_match("redis-rs:*")?.collect();
    assert_eq!(scanned?, keys.iter().cloned().collect());

    let key = "redis-rs-n";
    let counts: (i64, i64) = redis::transaction(&mut redis, &[key], |redis, pipe| {
        pipe.incr(key, 1).incr(key, 1).query(redis)
    })?;
    assert_eq!(counts, (1, 2));

    let mut other = client.get_connection()?;
    let mut subscriber = other.as_pubsub();
    subscriber.subscribe("redis-rs-news")?;
    assert_eq!(redis.publish("redis-rs-news", "hello")?, 1);
    assert_eq!(subscriber.get_message()?.get_payload::<String>()?, "hello");
    Ok(())
}

async fn multiplexed(client: &Client, keys: &[String]) -> RedisResult<()> {
    let mut redis = client.get_multiplexed_async_connection().await?;
    let values: Vec<String> = redis.mget(keys).await?.into_iter().flatten().collect();
    assert_eq!(values, keys);

    let mut lock = cmd("LOCK");
    lock.arg(("redis-rs", 60_000));
    let (token, ..): (String, u64, u64, u64) = lock.query_async(&mut redis).await?;
    let second: redis::Value = lock.query_async(&mut redis).await?;
    assert_eq!(second, redis::Value::Nil);
    let mut unlock = cmd("UNLOCK");
    assert!(
        unlock
            .arg(("redis-rs", token))
            .query_async::<bool>(&mut redis)
            .await?
    );
    Ok(())
}

fn main() -> RedisResult<()> {
    let client = Client::open(env::var("REDLOCK_URL").unwrap())?;
    let keys: Vec<String> = (0..20).map(|index| format!("redis-rs:{index}")).collect();
    blocking(&client, &keys)?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(multiplexed(&client, &keys))?;
    println!("done");
    Ok(())
}
