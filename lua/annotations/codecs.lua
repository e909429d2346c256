---@meta
-- The libraries that a script has beyond Lua 5.1's, for the Lua language server.

---@alias cjson.Switch boolean|'on'|'off'

---JSON. A setting lasts for one run, and its function returns the value in force.
---@class cjson
---@field null lightuserdata JSON's null, which is not `nil`.
---@field _NAME string
---@field _VERSION string
cjson = {}

---Numbers keep 14 digits, and an empty table is `{}`.
---@param value any
---@return string
---@nodiscard
function cjson.encode(value) end

---Raises an error if the text is not JSON.
---@param text string
---@return any
function cjson.decode(text) end

---Makes a copy of the library with settings of its own.
---@return cjson
---@nodiscard
function cjson.new() end

---Whether an array with too many holes becomes an object, and what counts as too many.
---@param convert? cjson.Switch
---@param ratio? integer
---@param safe? integer
---@return boolean convert
---@return integer ratio
---@return integer safe
function cjson.encode_sparse_array(convert, ratio, safe) end

---@param depth? integer 1000 by default.
---@return integer
function cjson.encode_max_depth(depth) end

---@param depth? integer 1000 by default.
---@return integer
function cjson.decode_max_depth(depth) end

---@param digits? integer From 1 to 14.
---@return integer
function cjson.encode_number_precision(digits) end

---Changes no result.
---@param keep? cjson.Switch
---@return boolean
function cjson.encode_keep_buffer(keep) end

---Whether NaN and infinity are written, refused, or written as null.
---@param setting? cjson.Switch|'null'
---@return boolean|'null'
function cjson.encode_invalid_numbers(setting) end

---Whether NaN, infinity and hexadecimal numbers are read.
---@param setting? cjson.Switch
---@return boolean
function cjson.decode_invalid_numbers(setting) end

---Marks decoded arrays, so that an empty one is encoded as `[]` again.
---@param setting? cjson.Switch
---@return boolean
function cjson.decode_array_with_array_mt(setting) end

---MessagePack.
---@class cmsgpack
---@field _NAME string
---@field _DESCRIPTION string
---@field _VERSION string
cmsgpack = {}

---Encodes the values one after another.
---@param value any
---@param ... any
---@return string
---@nodiscard
function cmsgpack.pack(value, ...) end

---Decodes all the values.
---@param bytes string
---@return any ...
function cmsgpack.unpack(bytes) end

---@param bytes string
---@param offset? integer The bytes to skip.
---@return integer offset Where the next value starts, or -1 at the end.
---@return any value
---@nodiscard
function cmsgpack.unpack_one(bytes, offset) end

---@param bytes string
---@param limit integer The most values to decode.
---@param offset? integer The bytes to skip.
---@return integer offset Where the next value starts, or -1 at the end.
---@return any ...
---@nodiscard
function cmsgpack.unpack_limit(bytes, limit, offset) end

---Binary records. A format such as `'>I2s'` gives the byte order, and a letter for each field.
---@class struct
struct = {}

---@param format string
---@param ... string|number
---@return string
---@nodiscard
function struct.pack(format, ...) end

---Returns the fields, and then the position of the first byte that it has not read.
---@param format string
---@param bytes string
---@param position? integer 1 by default.
---@return any ...
---@nodiscard
function struct.unpack(format, bytes, position) end

---The size of a record whose fields all have a fixed size.
---@param format string
---@return integer
---@nodiscard
function struct.size(format) end

---Operations on 32 bits. Results are signed.
---@class bit
bit = {}

---Wraps a number into 32 bits.
---@param x number
---@return integer
---@nodiscard
function bit.tobit(x) end

---@param x number
---@param digits? integer 8 by default. A negative count gives capitals.
---@return string
---@nodiscard
function bit.tohex(x, digits) end

---@param x number
---@return integer
---@nodiscard
function bit.bnot(x) end

---@param x number
---@param ... number
---@return integer
---@nodiscard
function bit.band(x, ...) end

---@param x number
---@param ... number
---@return integer
---@nodiscard
function bit.bor(x, ...) end

---@param x number
---@param ... number
---@return integer
---@nodiscard
function bit.bxor(x, ...) end

---@param x number
---@param bits integer
---@return integer
---@nodiscard
function bit.lshift(x, bits) end

---Fills with zeros.
---@param x number
---@param bits integer
---@return integer
---@nodiscard
function bit.rshift(x, bits) end

---Fills with the sign.
---@param x number
---@param bits integer
---@return integer
---@nodiscard
function bit.arshift(x, bits) end

---Rotates to the left.
---@param x number
---@param bits integer
---@return integer
---@nodiscard
function bit.rol(x, bits) end

---Rotates to the right.
---@param x number
---@param bits integer
---@return integer
---@nodiscard
function bit.ror(x, bits) end

---Reverses the four bytes.
---@param x number
---@return integer
---@nodiscard
function bit.bswap(x) end
