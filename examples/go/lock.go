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
	"crypto/rand"
	"errors"
	"fmt"
	"os"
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
		// After a proxy's restart every idle connection is dead, and call tries only two.
		TestOnBorrow: func(conn redis.Conn, _ time.Time) error {
			_, err := conn.Do("PING")
			return err
		},
	}}
}

// Acquire queues for the lock for up to wait.
func (l *Locks) Acquire(name string, ttl, wait time.Duration) (*Lease, error) {
	id := make([]byte, 16)
	if _, err := rand.Read(id); err != nil {
		return nil, err
	}
	host, _ := os.Hostname()
	sent := time.Now()
	reply, err := redis.Values(l.call(wait, "LOCK", name, ttl.Milliseconds(), "WAIT", wait.Milliseconds(),
		"ID", fmt.Sprintf("%x", id), "OWNER", fmt.Sprintf("%s:%d", host, os.Getpid())))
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
	if time.Since(sent) > time.Second { // Clocks drift over a long wait, so take a fresh deadline.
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

// call sends it again if the connection fails. The lock's ID makes that safe.
func (l *Locks) call(wait time.Duration, command string, args ...any) (any, error) {
	send := func() (any, error) {
		conn := l.pool.Get()
		defer conn.Close()
		return redis.DoWithTimeout(conn, timeout+wait, command, args...)
	}
	reply, err := send()
	if err != nil && !errors.As(err, new(redis.Error)) {
		reply, err = send()
	}
	if err != nil && strings.HasPrefix(err.Error(), "NOQUORUM") {
		return nil, fmt.Errorf("%w: %v", ErrNoQuorum, err)
	}
	return reply, err
}
