// Prints its port, and answers GET /nap/MILLISECONDS after a timer, which no thread waits for.
const server = require("http").createServer((request, response) => {
  setTimeout(() => response.end("ok"), Number(request.url.split("/")[2]));
});
server.listen(0, "127.0.0.1", () => console.log(String(server.address().port)));
