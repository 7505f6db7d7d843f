package keeper

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	// maxLine is the longest record; a longer line is split into partial ones.
	maxLine = 16 << 10
	// timeFormat is RFC 3339 at a fixed width.
	timeFormat = "2006-01-02T15:04:05.000000000Z07:00"
)

// Rotation bounds a container's log. The zero value leaves it to grow.
type Rotation struct {
	MaxSize  int64 // bytes; a file is set aside once it has reached this
	MaxFiles int   // counting the one in use
}

// logFile is a container's log. With no path, it discards.
type logFile struct {
	path     string
	rotation Rotation

	mu              sync.Mutex
	file            *os.File
	size            int64
	closed, failing bool
}

// open opens the file, or opens it anew after someone else has rotated it.
func (l *logFile) open() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.path == "" || l.closed {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(l.path), 0o755); err != nil {
		return err
	}
	return l.reopen()
}

func (l *logFile) reopen() error {
	file, err := os.OpenFile(l.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o640)
	if err != nil {
		return err
	}
	l.file.Close()
	l.file = file
	l.size, err = file.Seek(0, io.SeekEnd)
	return err
}

// write drops what the disk has no room for, rather than stall the container.
// It rotates before it writes, so that the file in use has the latest output.
func (l *logFile) write(records []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.file == nil || len(records) == 0 {
		return
	}
	var rotateErr error
	if l.rotation.MaxSize > 0 && l.size >= l.rotation.MaxSize {
		rotateErr = l.rotate(time.Now())
	}
	n, err := l.file.Write(records)
	l.size += int64(n)
	if err = errors.Join(rotateErr, err); !l.failing {
		report(err)
	}
	l.failing = err != nil
}

// rotate sets the file aside under the kubelet's name for it, and deletes the oldest.
// Names sort by age.
func (l *logFile) rotate(now time.Time) error {
	dir, name := filepath.Split(l.path)
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	old := slices.DeleteFunc(entries, func(e os.DirEntry) bool { return !strings.HasPrefix(e.Name(), name+".") })
	aside := name + now.UTC().Format(".20060102-150405")
	if len(old) > 0 && strings.HasPrefix(old[len(old)-1].Name(), aside) {
		aside += now.Format(".000000000")
	}
	if err := os.Rename(l.path, dir+aside); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	err = l.reopen()
	for _, entry := range old[:max(len(old)-max(l.rotation.MaxFiles-2, 0), 0)] {
		err = errors.Join(err, os.Remove(dir+entry.Name()))
	}
	return err
}

func (l *logFile) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.file.Close()
	l.file, l.closed = nil, true
}

// lineEncoder turns one stream into records of the CRI log format:
// the time, the stream, F for a full line or P for a part, and the text.
type lineEncoder struct {
	stream  string
	pending []byte // the start of a line
}

func (e *lineEncoder) encode(now time.Time, data []byte) (records []byte) {
	if len(e.pending) > 0 {
		data = append(e.pending, data...)
	}
	prefix := e.prefix(now)
	records = make([]byte, 0, len(data)+(bytes.Count(data, []byte{'\n'})+1)*(len(prefix)+2))
	for {
		switch end := bytes.IndexByte(data[:min(len(data), maxLine+1)], '\n'); {
		case end >= 0:
			records, data = appendRecord(records, prefix, 'F', data[:end]), data[end+1:]
		case len(data) > maxLine:
			records, data = appendRecord(records, prefix, 'P', data[:maxLine]), data[maxLine:]
		default:
			e.pending = append([]byte(nil), data...)
			return records
		}
	}
}

// flush returns a record of the last line, if it was left unfinished.
func (e *lineEncoder) flush(now time.Time) []byte {
	if len(e.pending) == 0 {
		return nil
	}
	return appendRecord(nil, e.prefix(now), 'P', e.pending)
}

func (e *lineEncoder) prefix(now time.Time) string {
	return now.UTC().Format(timeFormat) + " " + e.stream + " "
}

func appendRecord(records []byte, prefix string, tag byte, text []byte) []byte {
	records = append(append(records, prefix...), tag, ' ')
	return append(append(records, text...), '\n')
}
