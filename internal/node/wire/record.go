package wire

import (
	"encoding/json"
	"fmt"
	"os"
)

// Save leaves a value in a file for another process, or a later one. A reader
// sees all of it or none. It is not synced: it describes things that end with the boot.
// It does without atomicfile, whose imports would delay the start of every container.
func Save[T any](path string, value T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	if err := os.WriteFile(path+".new", data, 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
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
