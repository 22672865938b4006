<?php

declare(strict_types=1);

namespace RedlockProxy;

require __DIR__ . '/../../../../examples/php/lock.php';

$url = parse_url(getenv('REDLOCK_URL'));
$locks = new Locks($url['host'], $url['port'], $url['pass'] ?? null);

while (($line = fgets(STDIN)) !== false) {
    $words = explode("\t", rtrim($line, "\n"));
    try {
        match ($words[0]) {
            'acquire' => $lease = $locks->acquire($words[1], (int) $words[2], (int) $words[3]),
            'extend' => $lease->extend((int) $words[1]),
            'release' => $lease->release(),
            'show' => null,
        };
        $held = "held $lease->token $lease->fence {$lease->remainingMs()}";
        echo $words[0] === 'release' ? 'released' : $held, "\n";
    } catch (BusyException) {
        echo "busy\n";
    } catch (NoQuorumException) {
        echo "noquorum\n";
    } catch (LostException) {
        echo "lost\n";
    } catch (\RedisException $error) {
        echo "error {$error->getMessage()}\n";
    }
}
