// Command tester is what scenarios run in pods when busybox will not do.
//
//	tester load URL            requests URL until SIGUSR1, then prints how many were dropped
//	tester sniff WORD CMD...   runs CMD, and prints how many of the pod's packets meanwhile held WORD
//	tester flood N ADDRESS...  keeps N silent connections to each, and prints the fate of the last
//	tester serial ADDRESS      prints the serial number of a TLS server's certificate
//	tester deaf PORT           listens, and never answers
//	tester udp ADDRESS TEXT    sends a datagram and prints the answer
//	tester api PATH            asks the API with the pod's token, and prints the status and the answer
//	tester adapter FOLDER      serves the custom and external metrics that the folder's files hold
//	tester greet PORT...       answers TCP and UDP with "HOSTNAME:PORT sees CLIENT"
//	tester echo PORT           answers HTTP with "HOSTNAME METHOD TARGET" and the request's headers
//	tester poll tcp|udp ADDRESS   asks such a server 30 times, and prints each different answer
//	tester lookup ip|srv|ptr|cname NAME   prints what DNS says
//	tester webhook DNS-NAME    refuses every admission review, on port 8443
//	tester health FILE         serves gRPC's health check on port 9000, which passes while FILE exists
//	tester devices NAME N      offers N devices as the resource NAME, to the node that it runs on
//	tester socket PATH         asks the API over a WebSocket, and prints what comes
//	tester csr NAME KEY-FILE USER GROUP   prints a CertificateSigningRequest
//	tester selfsigned HOST     prints a certificate and its key
//	tester witness FLAG...     is the workload of e2e/chaos
package main

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

func main() {
	err := errors.New("see the package comment for how to call this")
	switch args := os.Args[1:]; {
	case len(args) == 2 && args[0] == "load":
		err = load(args[1])
	case len(args) >= 3 && args[0] == "sniff":
		err = sniff(args[1], args[2:])
	case len(args) >= 3 && args[0] == "flood":
		err = flood(args[1], args[2:])
	case len(args) == 2 && args[0] == "serial":
		err = printSerial(args[1])
	case len(args) == 2 && args[0] == "deaf":
		err = listenDeafly(args[1])
	case len(args) == 3 && args[0] == "udp":
		err = exchange(args[1], args[2])
	case len(args) == 5 && args[0] == "csr":
		err = requestCertificate(args[1], args[2], args[3], args[4])
	case len(args) == 2 && args[0] == "adapter":
		err = serveMetrics(args[1])
	case len(args) >= 2 && args[0] == "greet":
		err = greet(args[1:])
	case len(args) == 2 && args[0] == "echo":
		err = echo(args[1])
	case len(args) == 3 && args[0] == "poll":
		err = poll(args[1], args[2])
	case len(args) == 3 && args[0] == "lookup":
		err = lookUp(args[1], args[2])
	case len(args) == 2 && args[0] == "webhook":
		err = serveWebhook(args[1])
	case len(args) == 2 && args[0] == "health":
		err = serveHealth(args[1])
	case len(args) == 3 && args[0] == "devices":
		err = offerDevices(args[1], args[2])
	case len(args) == 2 && args[0] == "socket":
		err = readSocket(args[1])
	case len(args) == 2 && args[0] == "selfsigned":
		err = printSelfSigned(args[1])
	case len(args) >= 1 && args[0] == "witness":
		err = witness(args[1:])
	case len(args) == 2 && args[0] == "api":
		err = askAPI(args[1])
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// load opens a connection for each request, as the harshest client of a rollout would.
func load(url string) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGUSR1)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, 3*time.Minute)
	defer cancel()
	client := &http.Client{Timeout: 20 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	var answered, dropped atomic.Int64
	var seen sync.Map
	var clients sync.WaitGroup
	for range 4 {
		clients.Go(func() {
			for pace := time.Tick(20 * time.Millisecond); ctx.Err() == nil; <-pace {
				body, err := fetch(client, url)
				if err != nil {
					dropped.Add(1)
					fmt.Println("dropped:", err)
					continue
				}
				answered.Add(1)
				if _, known := seen.LoadOrStore(body, true); !known {
					fmt.Println("first answer:", body)
				}
			}
		})
	}
	clients.Wait()
	fmt.Printf("answered=%d dropped=%d\n", answered.Load(), dropped.Load())
	return nil
}

func fetch(client *http.Client, url string) (string, error) {
	response, err := client.Get(url)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = errors.New(response.Status)
	}
	return string(bytes.TrimSpace(body)), err
}

func sniff(word string, command []string) error {
	const everyProtocol = syscall.ETH_P_ALL << 8 // in network byte order
	link, err := net.InterfaceByName("eth0")
	if err != nil {
		return err
	}
	fd, err := syscall.Socket(syscall.AF_PACKET, syscall.SOCK_RAW|syscall.SOCK_NONBLOCK, 0)
	if err != nil {
		return err
	}
	if err := syscall.Bind(fd, &syscall.SockaddrLinklayer{Protocol: everyProtocol, Ifindex: link.Index}); err != nil {
		return err
	}
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	if err := cmd.Run(); err != nil {
		return err
	}
	var packets, matching int
	for frame := make([]byte, 1<<16); ; packets++ {
		n, err := syscall.Read(fd, frame)
		if err != nil {
			fmt.Printf("packets=%d plaintext=%d\n", packets, matching)
			return nil
		}
		if bytes.Contains(frame[:n], []byte(word)) {
			matching++
		}
	}
}

func exchange(address, text string) error {
	conn, err := net.Dial("udp", address)
	if err != nil {
		return err
	}
	defer conn.Close()
	answer := make([]byte, 1500)
	for range 2 { // the second goes by the flow that the first opened
		if _, err := conn.Write([]byte(text)); err != nil {
			return err
		}
		if err := conn.SetDeadline(time.Now().Add(10 * time.Second)); err != nil {
			return err
		}
		n, err := conn.Read(answer)
		if err != nil {
			return err
		}
		fmt.Printf("%s\n", answer[:n])
	}
	return nil
}

func askAPI(path string) error {
	const account = "/var/run/secrets/kubernetes.io/serviceaccount/"
	root, rootErr := os.ReadFile(account + "ca.crt")
	token, tokenErr := os.ReadFile(account + "token")
	request, requestErr := http.NewRequest(http.MethodGet, "https://kubernetes.default"+path, nil)
	if err := errors.Join(rootErr, tokenErr, requestErr); err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+string(token))
	trusted := x509.NewCertPool()
	trusted.AppendCertsFromPEM(root)
	client := http.Client{Timeout: 20 * time.Second, Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: trusted}}}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	fmt.Println(response.Status)
	_, err = io.Copy(os.Stdout, response.Body)
	return err
}
