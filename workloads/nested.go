// Prints a goroutine's stack as Go sees it, and leaves it asleep there in a system call.
package main

import (
	"encoding/json"
	"os"
	"runtime"
	"syscall"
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

func main() {
	for descend(20) != nil {
	}
}
