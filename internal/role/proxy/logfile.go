package proxy

import (
	"errors"
	"os"
	"path/filepath"
	"runtime/debug"
)

// maxLogSize is the size at which the log moves to proxy.log.1.
const maxLogSize = 64 << 20

// logFile is a log that keeps one earlier generation, and also receives a
// crash's stack traces. Writes must not overlap.
type logFile struct {
	path        string
	size, limit int64
	file        *os.File
}

func openLog(path string, limit int64) (*logFile, error) {
	l := &logFile{path: path, limit: limit}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	return l, l.open()
}

func (l *logFile) open() error {
	file, err := os.OpenFile(l.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o640)
	if err != nil {
		return err
	}
	info, err := file.Stat()
	if err != nil {
		file.Close()
		return err
	}
	l.file.Close()
	l.file, l.size = file, info.Size()
	return debug.SetCrashOutput(file, debug.CrashOptions{})
}

func (l *logFile) Write(line []byte) (int, error) {
	var rotateErr error
	if l.size >= l.limit {
		rotateErr = errors.Join(os.Rename(l.path, l.path+".1"), l.open())
	}
	n, err := l.file.Write(line)
	l.size += int64(n)
	return n, errors.Join(rotateErr, err)
}
