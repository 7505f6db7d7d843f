package wire

import (
	"encoding/json"
	"fmt"
	"os"

	"cluster.local/proa/internal/atomicfile"
)

// Save leaves a value in a file for another process, or a later one. A reader
// sees all of it or none. It is not synced: it describes things that end with the boot.
func Save[T any](path string, value T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return atomicfile.Replace(path, data, 0o600)
}

// Load reads what Save wrote.
func Load[T any](path string) (value T, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return value, err
	}
	if err := json.Unmarshal(data, &value); err != nil {
		return value, fmt.Errorf("read %s: %w", path, err)
	}
	return value, nil
}
