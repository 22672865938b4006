<?php

// Locks through redlock-proxy, with phpredis.
//
//     $lease = (new Locks('127.0.0.1', 22121))->acquire('orders', 10_000, waitMs: 30_000);
//     try { work($lease->fence); } finally { $lease->release(); }

declare(strict_types=1);

namespace RedlockProxy;

/** Someone else holds the lock. */
final class BusyException extends \RuntimeException
{
}

/** Too few masters answered to decide. */
final class NoQuorumException extends \RuntimeException
{
}

/** The lease ran out or was broken: someone else may have held the lock since. */
final class LostException extends \RuntimeException
{
}

/** One acquisition. */
final class Lease
{
    public function __construct(
        private readonly Locks $locks,
        public readonly string $name,
        public readonly string $token,
        public readonly int $fence,
        private float $deadline,
    ) {
    }

    /** Stop before this reaches 0. */
    public function remainingMs(): int
    {
        return max(0, (int) ($this->deadline - hrtime(true) / 1e6));
    }

    /** Makes the lease last at least $ttlMs from now. */
    public function extend(int $ttlMs): void
    {
        $sent = hrtime(true) / 1e6;
        $validity = $this->locks->call(['EXTEND', $this->name, $this->token, $ttlMs, 'RESET']);
        $this->deadline = $sent + $validity;
        if ($validity === 0) {
            throw new LostException($this->name);
        }
    }

    public function release(): void
    {
        $this->deadline = 0;
        if ($this->locks->call(['UNLOCK', $this->name, $this->token]) !== 1) {
            throw new LostException($this->name);
        }
    }
}

final class Locks
{
    private const TIMEOUT_S = 5;

    public function __construct(
        private readonly string $host,
        private readonly int $port,
        private readonly ?string $password = null,
    ) {
    }

    public function acquire(string $name, int $ttlMs, int $waitMs = 0): Lease
    {
        $sent = hrtime(true) / 1e6;
        $options = ['ID', bin2hex(random_bytes(16)), 'OWNER', gethostname() . ':' . getmypid()];
        $reply = $this->call(['LOCK', $name, $ttlMs, 'WAIT', $waitMs, ...$options], $waitMs);
        [$token, $validity, $fence, $waited] = $reply ?: throw new BusyException($name);
        $lease = new Lease($this, $name, $token, $fence, $sent + $waited + $validity);
        if (hrtime(true) / 1e6 - $sent > 1000) { // Clocks drift over a long wait, so take a fresh deadline.
            $lease->extend($ttlMs);
        }
        return $lease;
    }

    /**
     * Sends it again if the connection fails. The lock's ID makes that safe.
     *
     * @param list<string|int> $command
     */
    public function call(array $command, int $waitMs = 0): array|int|false
    {
        try {
            [$reply, $error] = $this->callOnce($command, $waitMs);
        } catch (\RedisException) {
            [$reply, $error] = $this->callOnce($command, $waitMs);
        }
        return match (true) {
            $error === null => $reply,
            str_starts_with($error, 'NOQUORUM') => throw new NoQuorumException($error),
            default => throw new \RedisException($error),
        };
    }

    /**
     * On a connection of its own, where no late reply to another command can arrive.
     *
     * @param list<string|int> $command
     * @return array{array|int|false, ?string} The reply and the error.
     */
    private function callOnce(array $command, int $waitMs): array
    {
        $redis = new \Redis();
        $redis->connect($this->host, $this->port, self::TIMEOUT_S);
        $redis->setOption(\Redis::OPT_READ_TIMEOUT, self::TIMEOUT_S + $waitMs / 1000);
        $redis->setOption(\Redis::OPT_MAX_RETRIES, 0);
        if ($this->password !== null) {
            $redis->auth($this->password);
        }
        // phpredis returns false for nil and for errors alike.
        return [$redis->rawCommand(...$command), $redis->getLastError()];
    }
}
