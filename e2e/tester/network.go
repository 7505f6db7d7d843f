package main

import (
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"time"
)

func greet(ports []string) error {
	name, _ := os.Hostname()
	failed := make(chan error)
	for _, port := range ports {
		greeting := func(client net.Addr) []byte {
			host, _, _ := net.SplitHostPort(client.String())
			return fmt.Appendf(nil, "%s:%s sees %s", name, port, host)
		}
		listener, err := net.Listen("tcp", ":"+port)
		if err != nil {
			return err
		}
		socket, err := net.ListenPacket("udp", ":"+port)
		if err != nil {
			return err
		}
		go func() {
			conn, err := listener.Accept()
			for ; err == nil; conn, err = listener.Accept() {
				_, _ = conn.Write(greeting(conn.RemoteAddr()))
				conn.Close()
			}
			failed <- err
		}()
		go func() {
			_, client, err := socket.ReadFrom(make([]byte, 1))
			for ; err == nil; _, client, err = socket.ReadFrom(make([]byte, 1)) {
				_, _ = socket.WriteTo(greeting(client), client)
			}
			failed <- err
		}()
	}
	return <-failed
}

func poll(network, address string) error {
	var answers []string
	for range 30 {
		answer, err := ask(network, address)
		if err != nil {
			return err
		}
		answers = append(answers, answer)
	}
	return printEach(answers)
}

func ask(network, address string) (string, error) {
	const patience = 2 * time.Second
	conn, err := net.DialTimeout(network, address, patience)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(patience)); err != nil {
		return "", err
	}
	if network == "udp" {
		_, _ = conn.Write([]byte("?")) // the read reports what went wrong
	}
	answer := make([]byte, 200)
	n, err := io.ReadAtLeast(conn, answer, 1)
	return string(answer[:n]), err
}

func lookUp(kind, name string) (err error) {
	var answers []string
	switch kind {
	case "ip":
		answers, err = net.LookupHost(name)
	case "ptr":
		answers, err = net.LookupAddr(name)
	case "cname":
		answers = make([]string, 1)
		answers[0], err = net.LookupCNAME(name)
	case "srv":
		var records []*net.SRV
		_, records, err = net.LookupSRV("", "", name)
		for _, record := range records {
			answers = append(answers, fmt.Sprint(record.Target, ":", record.Port))
		}
	}
	if err != nil {
		return err
	}
	return printEach(answers)
}

func printEach(answers []string) error {
	slices.Sort(answers)
	_, err := fmt.Println(strings.Join(slices.Compact(answers), ", "))
	return err
}
