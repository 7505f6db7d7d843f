package main

import (
	"crypto/tls"
	"fmt"
	"net"
	"runtime"
	"strconv"
	"time"
)

// flood opens connections and sends nothing. It prints what became of the last, and keeps the rest.
func flood(count string, addresses []string) error {
	n, err := strconv.Atoi(count)
	if err != nil {
		return err
	}
	var held []net.Conn
	for _, address := range addresses {
		for i := range n {
			var conn net.Conn
			if conn, err = net.Dial("tcp", address); err != nil {
				continue
			}
			if held = append(held, conn); i == n-1 {
				_, err = conn.Read(make([]byte, 1))
			}
		}
		fmt.Println(address, "the last one:", err)
	}
	time.Sleep(time.Hour)
	runtime.KeepAlive(held)
	return nil
}

// printSerial needs no certificate of its own, since in TLS 1.3 a client has finished before it is judged.
func printSerial(address string) error {
	conn, err := tls.Dial("tcp", address, &tls.Config{InsecureSkipVerify: true})
	if err != nil {
		return err
	}
	fmt.Println(conn.ConnectionState().PeerCertificates[0].SerialNumber)
	return conn.Close()
}

// listenDeafly leaves connections in the kernel's queue.
func listenDeafly(port string) error {
	listener, err := net.Listen("tcp", ":"+port)
	if err != nil {
		return err
	}
	time.Sleep(time.Hour)
	return listener.Close()
}
