package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"lock"
)

type outcome struct {
	lease *lock.Lease
	err   error
}

var (
	locks   = lock.New(os.Getenv("REDLOCK_URL"))
	started = make(chan outcome, 1)
	lease   *lock.Lease
)

func milliseconds(word string) time.Duration {
	duration, err := time.ParseDuration(word + "ms")
	if err != nil {
		panic(err)
	}
	return duration
}

func acquire(words []string) outcome {
	lease, err := locks.Acquire(words[1], milliseconds(words[2]), milliseconds(words[3]))
	return outcome{lease, err}
}

func serve(words []string) (string, error) {
	got := outcome{lease: lease}
	switch words[0] {
	case "acquire":
		got = acquire(words)
	case "start":
		go func() { started <- acquire(words) }()
		return "started", nil
	case "join":
		got = <-started
	case "extend":
		got.err = lease.Extend(milliseconds(words[1]))
	case "release":
		return "released", lease.Release()
	}
	if got.err != nil {
		return "", got.err
	}
	lease = got.lease
	return fmt.Sprint("held ", lease.Token, " ", lease.Fence, time.Until(lease.Deadline).Milliseconds()), nil
}

func main() {
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		switch answer, err := serve(strings.Split(lines.Text(), "\t")); {
		case err == nil:
			fmt.Println(answer)
		case errors.Is(err, lock.ErrBusy):
			fmt.Println("busy")
		case errors.Is(err, lock.ErrNoQuorum):
			fmt.Println("noquorum")
		case errors.Is(err, lock.ErrLost):
			fmt.Println("lost")
		default:
			fmt.Println("error", err)
		}
	}
}
