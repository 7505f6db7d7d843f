// Package podlog reads container logs, which are stored in the CRI format:
//
//	2026-01-02T15:04:05.999999999Z stdout F the text of one line
//
// P in place of F marks a part of a line, which the next record continues.
package podlog

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// Options choose what Copy copies.
type Options struct {
	Tail       *int64 // only so many of the last records
	Since      time.Time
	Timestamps bool
	Limit      int64 // in bytes; none if zero
	// Follow, if not nil, has Copy wait for more until the channel is closed.
	Follow <-chan struct{}
}

// Copy writes the text of the log at path, rotated files included, to w. If w has a Flush method, it is
// called before each wait.
func Copy(ctx context.Context, w io.Writer, path string, options Options) (err error) {
	var grown <-chan struct{}
	if options.Follow != nil {
		var stop func()
		if grown, stop, err = watch(filepath.Dir(path)); err != nil {
			return err
		}
		defer stop()
	}
	files, err := openChain(path)
	defer func() { files.close() }()
	if err == nil && len(files) == 0 {
		err = fs.ErrNotExist
	} else if err == nil && options.Tail != nil {
		files, err = tail(files, *options.Tail)
	}
	if err != nil {
		return err
	}
	c := copier{Options: options, in: bufio.NewReader(files[0]), out: w}
	for last := options.Follow == nil; ; {
		if len(files) == 1 && options.Follow != nil { // first, so that a file is read to its end after its successor has come
			more, err := successors(files[0], path)
			if files = append(files, more...); err != nil {
				return err
			}
		}
		if full, err := c.drain(); err != nil || full || last && len(files) == 1 {
			return err
		}
		if len(files) > 1 {
			files[0].Close()
			files = files[1:]
			c.in.Reset(files[0])
			continue
		}
		if flusher, ok := w.(interface{ Flush() }); ok {
			flusher.Flush()
		}
		select {
		case <-grown:
		case <-options.Follow:
			last = true
		case <-ctx.Done():
			return nil
		}
	}
}

type copier struct {
	Options
	in      *bufio.Reader
	out     io.Writer
	record  []byte // the record being read, whose end may not be written yet
	midLine bool
	written int64
}

// drain copies every whole record that is there, and tells if Limit was reached.
func (c *copier) drain() (full bool, err error) {
	for {
		more, err := c.in.ReadBytes('\n')
		c.record = append(c.record, more...)
		if errors.Is(err, io.EOF) {
			return false, nil
		} else if err != nil {
			return false, err
		}
		text := c.text(c.record)
		if c.Limit > 0 {
			text = text[:min(int64(len(text)), c.Limit-c.written)]
		}
		if _, err := c.out.Write(text); err != nil {
			return false, err
		}
		c.record, c.written = c.record[:0], c.written+int64(len(text))
		if c.Limit > 0 && c.written == c.Limit {
			return true, nil
		}
	}
}

// text returns what a record adds to the output.
func (c *copier) text(record []byte) []byte {
	fields := bytes.SplitN(record, []byte(" "), 4)
	if len(fields) < 4 {
		return nil // torn by a power cut
	}
	at, err := time.Parse(time.RFC3339Nano, string(fields[0]))
	if err != nil || at.Before(c.Since) {
		return nil
	}
	text, startsLine := fields[3], !c.midLine
	if c.midLine = bytes.HasPrefix(fields[2], []byte("P")); c.midLine {
		text = text[:len(text)-1]
	}
	if c.Timestamps && startsLine {
		return append(at.AppendFormat(nil, "2006-01-02T15:04:05.000000000Z07:00 "), text...)
	}
	return text
}

// tail returns the end of a chain, at the start of its nth whole record from the end.
func tail(files chain, n int64) (_ chain, err error) {
	for i := len(files) - 1; i >= 0 && err == nil; i-- {
		if n, err = seekTail(files[i], n); n < 0 {
			files[:i].close()
			return files[i:], err
		}
	}
	return files, err
}

// seekTail moves back by n whole records. It returns how many the file lacks, or -1 if it has more.
func seekTail(file *os.File, n int64) (lacking int64, err error) {
	end, err := file.Seek(0, io.SeekEnd)
	block := make([]byte, 32<<10)
	for err == nil && end > 0 {
		start := max(end-int64(len(block)), 0)
		chunk := block[:end-start]
		if _, err := file.ReadAt(chunk, start); err != nil {
			return n, err
		}
		for i := bytes.LastIndexByte(chunk, '\n'); i >= 0; i = bytes.LastIndexByte(chunk[:i], '\n') {
			if n--; n < 0 {
				_, err := file.Seek(start+int64(i)+1, io.SeekStart)
				return n, err
			}
		}
		end, err = file.Seek(start, io.SeekStart)
	}
	return n, err
}

// watch returns a channel that receives after a file in the folder has been made or written to.
func watch(path string) (grown <-chan struct{}, stop func(), err error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, nil, os.NewSyscallError("inotify_init", err)
	}
	events := os.NewFile(uintptr(fd), "inotify")
	if _, err := unix.InotifyAddWatch(fd, path, unix.IN_MODIFY|unix.IN_CREATE); err != nil {
		events.Close()
		return nil, nil, os.NewSyscallError("inotify_add_watch", err)
	}
	signal := make(chan struct{}, 1)
	go func() {
		for buffer := make([]byte, 4096); ; {
			if _, err := events.Read(buffer); err != nil {
				return
			}
			select {
			case signal <- struct{}{}:
			default:
			}
		}
	}()
	return signal, func() { events.Close() }, nil
}
