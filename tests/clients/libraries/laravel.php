<?php

declare(strict_types=1);

use Illuminate\Cache\RedisStore;
use Illuminate\Redis\RedisManager;

require 'Illuminate/Cache/autoload.php';
require 'Illuminate/Redis/autoload.php';

$url = parse_url((string) getenv('REDLOCK_URL'));
$server = ['default' => ['host' => $url['host'], 'port' => $url['port']]];
$store = new RedisStore(new RedisManager(null, 'phpredis', $server), 'laravel_cache');
$locks = [];
while (($line = fgets(STDIN)) !== false) {
    [$library, $who, $verb] = explode(' ', trim($line));
    // With no ttl, it sends SETNX.
    $lock = $locks[$library . $who] ??= match ($library) {
        'laravel' => $store->lock('lock:timed', 300),
        'laravel-without-ttl' => $store->lock('lock:untimed'),
    };
    echo match ($verb) {
        'acquire', 'contend' => $lock->get() ? 'yes' : 'no',
        'release' => $lock->release() ? 'yes' : 'no',
        'extend' => 'none',
    }, "\n";
}
