package e2e

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"
)

// A browser is a headless Chromium with one tab, driven over the DevTools protocol's pipe.
type browser struct {
	process  *exec.Cmd
	commands *os.File
	replies  *os.File
	reader   *bufio.Reader
	sent     int
	session  string
	// complaints are the page's exceptions, and what its Content-Security-Policy refused.
	complaints []string
}

// A reply has the fields that any of the methods in use return.
type reply struct {
	TargetID, SessionID string
	Data                []byte
	Result              struct{ Value string }
	ExceptionDetails    json.RawMessage
}

func startBrowser(program, profile string) (*browser, error) {
	in, commands, inErr := os.Pipe()
	replies, out, outErr := os.Pipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, err
	}
	defer in.Close()
	defer out.Close()
	b := &browser{commands: commands, replies: replies, reader: bufio.NewReader(replies)}
	b.process = exec.Command(program, "--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--no-proxy-server", "--remote-debugging-pipe", "--user-data-dir="+profile)
	b.process.ExtraFiles = []*os.File{in, out}
	if err := b.process.Start(); err != nil {
		return nil, err
	}
	tab, tabErr := b.call("Target.createTarget", `{"url": "about:blank"}`)
	attached, attachErr := b.call("Target.attachToTarget", fmt.Sprintf(`{"targetId": %q, "flatten": true}`, tab.TargetID))
	b.session = attached.SessionID
	_, runtimeErr := b.call("Runtime.enable", `{}`)
	_, logErr := b.call("Log.enable", `{}`)
	_, sizeErr := b.call("Emulation.setDeviceMetricsOverride", `{"width": 1280, "height": 800, "deviceScaleFactor": 1, "mobile": false}`)
	return b, errors.Join(tabErr, attachErr, runtimeErr, logErr, sizeErr)
}

// stop closes the pipe, on which Chromium ends.
func (b *browser) stop() {
	b.commands.Close()
	defer time.AfterFunc(10*time.Second, func() { _ = b.process.Process.Kill() }).Stop()
	_ = b.process.Wait()
	b.replies.Close()
}

func (b *browser) call(method, params string) (reply, error) {
	b.sent++
	session := ""
	if b.session != "" {
		session = fmt.Sprintf(`, "sessionId": %q`, b.session)
	}
	_, err := fmt.Fprintf(b.commands, `{"id": %d, "method": %q, "params": %s%s}`+"\x00", b.sent, method, params, session)
	for err = errors.Join(err, b.replies.SetReadDeadline(time.Now().Add(*patience))); err == nil; {
		var text []byte
		if text, err = b.reader.ReadBytes(0); err != nil {
			break
		}
		var message struct {
			ID     int
			Method string
			Result reply
			Error  json.RawMessage
		}
		switch err = json.Unmarshal(text[:len(text)-1], &message); {
		case message.Method == "Runtime.exceptionThrown", message.Method == "Log.entryAdded" && bytes.Contains(text, []byte(`"source":"security"`)):
			b.complaints = append(b.complaints, string(text))
		case message.ID == b.sent && message.Error != nil:
			err = errors.New(string(message.Error))
		case message.ID == b.sent:
			return message.Result, err
		}
	}
	return reply{}, fmt.Errorf("%s: %w", method, err)
}
