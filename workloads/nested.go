// Prints a goroutine's stack as Go sees it, and leaves it asleep there in a system call.
// With any argument it works now and then, which keeps the runtime's monitor polling.
package main

import (
	"encoding/json"
	"os"
	"runtime"
	"syscall"
	"time"
)

//go:noinline
func account() *syscall.Timespec {
	callers := make([]uintptr, 100)
	frames := runtime.CallersFrames(callers[:runtime.Callers(2, callers)])
	var all [][]any
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		all = append(all, []any{frame.Function, frame.File, frame.Line})
	}
	if json.NewEncoder(os.Stdout).Encode(all) != nil {
		os.Exit(1)
	}
	return &syscall.Timespec{Sec: 600}
}

func rest() error {
	return syscall.Nanosleep(account(), nil)
}

// It is small enough to be inlined.
func step(next func(int) error, depth int) error {
	return next(depth - 1)
}

func descend(depth int) error {
	if depth == 0 {
		return rest()
	}
	return step(descend, depth)
}

func work() {
	for round := 0; round < 150; round++ {
		for end := time.Now().Add(300 * time.Microsecond); time.Now().Before(end); {
			_, _ = os.Stat(".")
		}
		time.Sleep(8 * time.Millisecond)
	}
}

func main() {
	if len(os.Args) > 1 {
		work()
		return
	}
	for descend(20) != nil {
	}
}
