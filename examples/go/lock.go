// Package lock takes locks through redlock-proxy, with Redigo.
//
//	lease, err := locks.Acquire("orders", 10*time.Second, 30*time.Second)
//	if err != nil {
//		return err
//	}
//	work(lease.Fence)
//	return lease.Release()
package lock

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/gomodule/redigo/redis"
)

const timeout = 5 * time.Second

// Tell these apart with errors.Is.
var (
	ErrBusy     = errors.New("someone else holds the lock")
	ErrNoQuorum = errors.New("too few masters answered to decide")
	ErrLost     = errors.New("the lease ran out or was broken")
)

// Locks may be shared by goroutines: each command borrows a connection for itself.
type Locks struct{ pool *redis.Pool }

// Lease is one acquisition. Any goroutine may use it, one at a time.
type Lease struct {
	Name, Token string
	Fence       int64
	Deadline    time.Time // Stop before this, as with context.WithDeadline.
	locks       *Locks
}

// New connects when first used.
func New(url string) *Locks {
	return &Locks{&redis.Pool{
		MaxIdle: 8,
		Dial: func() (redis.Conn, error) {
			return redis.DialURL(url, redis.DialConnectTimeout(timeout), redis.DialReadTimeout(timeout))
		},
		// No command is sent twice, so find out first whether an idle connection has died.
		TestOnBorrow: func(conn redis.Conn, _ time.Time) error {
			_, err := conn.Do("PING")
			return err
		},
	}}
}

// Acquire queues for the lock for up to wait.
func (l *Locks) Acquire(name string, ttl, wait time.Duration) (*Lease, error) {
	sent := time.Now()
	reply, err := redis.Values(l.call(wait, "LOCK", name, ttl.Milliseconds(), "WAIT", wait.Milliseconds()))
	if errors.Is(err, redis.ErrNil) {
		return nil, ErrBusy
	} else if err != nil {
		return nil, err
	}
	lease := &Lease{Name: name, locks: l}
	var validity, waited int64
	if _, err := redis.Scan(reply, &lease.Token, &validity, &lease.Fence, &waited); err != nil {
		return nil, err
	}
	lease.Deadline = sent.Add(time.Duration(waited+validity) * time.Millisecond)
	if waited > 1000 { // Clocks drift over a long wait, so take a fresh deadline.
		if err := lease.Extend(ttl); err != nil {
			return nil, err
		}
	}
	return lease, nil
}

// Extend makes the lease last at least ttl from now.
func (l *Lease) Extend(ttl time.Duration) error {
	sent := time.Now()
	validity, err := redis.Int64(l.locks.call(0, "EXTEND", l.Name, l.Token, ttl.Milliseconds(), "RESET"))
	if err != nil {
		return err
	}
	l.Deadline = sent.Add(time.Duration(validity) * time.Millisecond)
	if validity == 0 {
		return ErrLost
	}
	return nil
}

// Release frees the lock. After ErrLost, someone else may have held it meanwhile.
func (l *Lease) Release() error {
	l.Deadline = time.Now()
	released, err := redis.Bool(l.locks.call(0, "UNLOCK", l.Name, l.Token))
	if err == nil && !released {
		return ErrLost
	}
	return err
}

func (l *Locks) call(wait time.Duration, command string, args ...any) (any, error) {
	conn := l.pool.Get()
	defer conn.Close()
	reply, err := redis.DoWithTimeout(conn, timeout+wait, command, args...)
	if err != nil && strings.HasPrefix(err.Error(), "NOQUORUM") {
		return nil, fmt.Errorf("%w: %v", ErrNoQuorum, err)
	}
	return reply, err
}
