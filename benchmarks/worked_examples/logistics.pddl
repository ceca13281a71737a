(define (problem example) (:domain logistics-strips)
(:objects location_7_0 location_7_1 airplane_7 package_7 truck_7 city_7)
(:init
; location_7_0 is an airport
(airport location_7_0)
; airplane_7 is at location_7_0
(at airplane_7 location_7_0)
; package_7 is at location_7_1
(at package_7 location_7_1)
; truck_7 is at location_7_1
(at truck_7 location_7_1)
; location_7_0 is in the city city_7
(in-city location_7_0 city_7)
; location_7_1 is in the city city_7
(in-city location_7_1 city_7)
; the kind of location_7_0
(location location_7_0)
; the kind of airplane_7
(airplane airplane_7)
; the kind of package_7
(obj package_7)
; the kind of location_7_1
(location location_7_1)
; the kind of truck_7
(truck truck_7)
; the kind of city_7
(city city_7)
)
(:goal (and
; My goal is that package_7 is at location_7_0
(at package_7 location_7_0)
)))
