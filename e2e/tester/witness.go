package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// witnessFolder is a hostPath that all nodes of a local cluster share, so a lock
// in it is seen by every pod, whatever the API or the network believe.
const witnessFolder = "/witness"

// witness serves HTTP on port 8080, and writes down what must never happen. See e2e/chaos.
func witness(args []string) error {
	flags := flag.NewFlagSet("witness", flag.ContinueOnError)
	pace := flags.Duration("pace", 250*time.Millisecond, "the time between calls")
	flags.Func("hold", "a `KIND-NAME` that no other running pod may have", func(claim string) error {
		return hold(claim, filepath.Join(witnessFolder, "held", claim))
	})
	flags.Func("volume", "a `FOLDER` that no other running pod may have, and that keeps its files", holdVolume)
	var calls []string
	flags.Func("call", "`NAME=URL`: call it steadily, and note each outcome in calls/NAME", func(call string) error {
		calls = append(calls, call)
		return nil
	})
	if err := flags.Parse(args); err != nil {
		return err
	}
	meshed := true // The plaintext client is not, and a stale endpoint may lead it to itself.
	for _, call := range calls {
		name, url, _ := strings.Cut(call, "=")
		meshed = meshed && !strings.HasSuffix(url, "/plain")
		go keepCalling(name, url, *pace)
	}
	return http.ListenAndServe(":8080", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if meshed && r.URL.Path == "/plain" {
			testify("plaintext from %s was let in", r.RemoteAddr)
		}
		fmt.Fprintln(w, "answer")
	}))
}

func testify(format string, args ...any) {
	name, _ := os.Hostname()
	note("violations", fmt.Sprintf("%s %s: %s\n", time.Now().Format(time.StampMilli), name, fmt.Sprintf(format, args...)))
}

func note(name, text string) {
	file, err := os.OpenFile(filepath.Join(witnessFolder, name), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err == nil {
		_, err = io.WriteString(file, text)
		file.Close()
	}
	if err != nil {
		panic(err)
	}
}

// hold locks a file until this process ends.
func hold(claim, path string) error {
	fd, err := syscall.Open(path, syscall.O_RDWR|syscall.O_CREAT, 0o600)
	if err != nil {
		return err
	}
	err = syscall.FcntlFlock(uintptr(fd), syscall.F_SETLK, &syscall.Flock_t{Type: syscall.F_WRLCK})
	if errors.Is(err, syscall.EAGAIN) {
		testify("%s is held twice", claim)
		return nil
	}
	return err
}

func holdVolume(folder string) error {
	mark, marked := filepath.Join(folder, "mark"), filepath.Join(witnessFolder, "marked")
	_, lost := os.Stat(mark)
	if _, err := os.Stat(marked); err == nil && lost != nil {
		testify("the volume has lost its files")
	}
	if err := hold("volume", mark); err != nil {
		return err
	}
	return os.WriteFile(marked, nil, 0o600)
}

func keepCalling(name, url string, pace time.Duration) {
	client := &http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	if strings.HasSuffix(url, "/plain") {
		client.Timeout = 500 * time.Millisecond // so that it misses no short opening
	}
	for range time.Tick(pace) {
		outcome := "."
		if _, err := fetch(client, url); err != nil {
			outcome = "x"
			if !strings.HasSuffix(url, "/plain") {
				fmt.Println(err)
			}
		}
		note("calls/"+name, outcome)
	}
}
