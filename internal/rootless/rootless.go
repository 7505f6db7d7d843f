// Package rootless runs a command of an ordinary user as the root of a user namespace.
//
// All of a cluster's processes are in one such namespace, and later commands join it.
// It has the user's subordinate IDs if the machine grants any, and otherwise the user's own ID alone.
package rootless

import (
	"errors"
	"os"
	"syscall"
)

// variable tells the processes in the namespace which kind it is.
const variable = "PROA_ROOTLESS"

const (
	withRange = "range"
	withOneID = "single"
)

// Active tells whether this process is root only in a namespace that Run made.
func Active() bool { return os.Getenv(variable) != "" }

// SingleID tells whether that namespace has no user but root.
func SingleID() bool { return os.Getenv(variable) == withOneID }

// Chowned takes the outcome of a change of owner, and excuses an owner that the namespace does not have.
func Chowned(err error) error {
	if Active() && errors.Is(err, syscall.EINVAL) {
		return nil
	}
	return err
}
