#ifndef QUANTD_CLIENT_CPP_DATA_TEXT_H_
#define QUANTD_CLIENT_CPP_DATA_TEXT_H_

#include <string>
#include <string_view>

namespace quantd {

// UTF-8 from bytes in an encoding that ICU knows, such as "UTF-32LE".
std::string ToUtf8(std::string_view bytes, const char* encoding);

// UTF-8 from a text file: UTF-8 too, unless a byte-order mark says otherwise.
std::string DecodeTextFile(std::string_view bytes);

// Valid UTF-8 that cannot steer a terminal: control characters become \uXXXX.
std::string Printable(std::string_view text);

// The start of some text from a file, in quotes, for a message.
std::string Quoted(std::string_view text);

}  // namespace quantd

#endif  // QUANTD_CLIENT_CPP_DATA_TEXT_H_
